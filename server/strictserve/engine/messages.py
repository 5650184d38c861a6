"""What our hooks in the front end, the scheduler and the workers tell each other through vLLM's own messages."""

from dataclasses import asdict, dataclass
from typing import Any

from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import GrammarOutput

from strictserve.generation import GrammarEnding

_KEY = "strictserve"

# Values of a finished request's `stop_reason`.
CLOSED_EARLY = "closed_early"
TOO_COSTLY = "too_costly:"


@dataclass(frozen=True)
class HookSettings:
    jump_forward: bool
    grammar_cache_bytes: int

    def store_in(self, additional_config: dict[str, Any]) -> None:
        additional_config[_KEY] = asdict(self)

    @classmethod
    def read_from(cls, additional_config: dict[str, Any]) -> "HookSettings":
        return cls(**additional_config[_KEY])


@dataclass
class TimedGrammarOutput(GrammarOutput):
    ready_at: float = 0.0
    """When the masks were ready, on the monotonic clock."""


def as_extra_args(ending: GrammarEnding) -> dict[str, Any]:
    return {_KEY: [ending.grammar, list(ending.opening), ending.budget]}


def take_ending(params: SamplingParams | None) -> GrammarEnding | None:
    """Removes the grammar as well, or it would travel on to every worker."""
    if params is None or _KEY not in (params.extra_args or ()):
        return None
    grammar, opening, budget = params.extra_args.pop(_KEY)
    return GrammarEnding(grammar, tuple(opening), budget)
