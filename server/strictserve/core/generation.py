"""What the front end asks of the engine and gets back, free of vLLM's types."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True)
class Sampling:
    """How to sample. None leaves a setting to the model's generation config."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: dict[int, float] | None = None
    seed: int | None = None
    logprobs: int | None = None


@dataclass(frozen=True)
class FreeEnding:
    """What ends an answer that has no constraint."""

    stop: list[str] | None = None
    stop_token_ids: list[int] | None = None
    min_tokens: int = 0
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False


@dataclass(frozen=True)
class GrammarEnding:
    """A constrained answer ends when its grammar does, and nothing else can end it with `stop`."""

    grammar: bytes
    opening: tuple[int, ...] = ()
    """Tokens that every document starts with. They are computed with the prompt."""
    budget: int | None = None
    """If set, the masks steer to an ending within this many tokens."""


@dataclass(frozen=True)
class EngineRequest:
    """One sequence to generate."""

    prompt: list[int]
    max_tokens: int
    sampling: Sampling
    ending: FreeEnding | GrammarEnding
    cache_salt: str | None = None


@dataclass(frozen=True)
class TokenLogprob:
    token: int
    logprob: float
    likeliest: list[tuple[int, float]]

    @classmethod
    def certain(cls, token: int, most_listed: int) -> "TokenLogprob":
        """For a token that was not sampled, which is its own only candidate."""
        return cls(token, 0.0, [(token, 0.0)][:most_listed])


@dataclass(frozen=True)
class Call:
    index: int
    id: str
    name: str
    is_custom: bool


@dataclass(frozen=True)
class CallPiece:
    """More of a call's arguments, or of a custom tool's input."""

    call: Call
    text: str
    is_first: bool
    is_last: bool


@dataclass
class Delta:
    """The next piece of one sequence. The service splits it: thinking comes first, then text, then calls."""

    text: str = ""
    tokens: list[int] = field(default_factory=list)
    logprobs: list[TokenLogprob] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    closed_early: bool = False
    cached_tokens: int = 0
    reasoning: str = ""
    reasoning_tokens: int = 0
    calls: Sequence[CallPiece] = ()
    slots: dict[str, str] | None = None
    field_scores: dict[str, list[dict[str, Any]]] | None = None
