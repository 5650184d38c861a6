"""What the front end asks of the engine and gets back, free of vLLM's types."""

import uuid
from collections.abc import AsyncGenerator, Iterable, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, Literal, NamedTuple

from strictserve.core.watch import Watch

FinishReason = Literal["stop", "length", "repetition", "tool_calls", "content_filter"]
Message = dict[str, Any]
"""One turn, as a chat template takes it."""


@dataclass(frozen=True)
class ImagePart:
    """An entry in a message's "images". The message's "content" stays plain text."""

    offset: int
    """Its place in that text."""
    url: str = field(repr=False)
    param: str
    pixels: Any = None


@dataclass(frozen=True)
class PromptImage:
    """An image as the model's processor left it, and the stretch of the prompt's tokens that stands for it."""

    start: int
    end: int
    digest: str
    features: Any = field(compare=False, repr=False)


Span = dict[str, int]
"""A value's `start` and `end` in a source, and that source's `message`."""


@dataclass(frozen=True)
class Source:
    """A text of which an `x-verbatim` string may be a part."""

    text: str = field(repr=False)
    message: int | None = None
    """Its index, if the request has `messages`."""

    def span(self, start: int, end: int) -> Span:
        return ({} if self.message is None else {"message": self.message}) | {"start": start, "end": end}


@dataclass(frozen=True)
class Prompt:
    """All that the model is given, and all that keys its place in the prefix cache."""

    tokens: list[int]
    param: str = "prompt"
    """Where the request states it, for error messages."""
    cache_salt: str | None = None
    model: str | None = None
    """The name that the request gave, which may be a LoRA adapter's."""
    images: tuple[PromptImage, ...] = ()
    sources: tuple[Source, ...] = ()

    @property
    def source_texts(self) -> tuple[str, ...]:
        return tuple(source.text for source in self.sources)

    def extended(self, tokens: Iterable[int]) -> "Prompt":
        return replace(self, tokens=[*self.tokens, *tokens])

    def prefix(self, length: int) -> "Prompt":
        """The first tokens, or fewer where they would end inside an image."""
        length = min([length, *(image.start for image in self.images if image.end > length)])
        images = tuple(image for image in self.images if image.end <= length)
        return replace(self, tokens=self.tokens[:length], images=images)


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    accepted_prediction_tokens: int = 0
    rejected_prediction_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))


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
    prediction: str | None = None
    """Text that the answer is expected to be like. It is a source of drafts, and changes no token."""
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    repetition_detection: dict[str, int] | None = None
    """vLLM's settings for ending an answer whose last tokens repeat."""


@dataclass(frozen=True)
class FreeEnding:
    """What ends an answer that has no constraint."""

    stop: list[str] | None = None
    stop_token_ids: list[int] | None = None
    min_tokens: int = 0
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True


@dataclass(frozen=True)
class GrammarEnding:
    """A constrained answer ends when its grammar does, and nothing else can end it with `stop`."""

    grammar: bytes
    opening: tuple[int, ...] = ()
    """Tokens that every document starts with. They are computed with the prompt."""
    budget: int | None = None
    """If set, the masks steer to an ending within this many tokens."""
    states_key: str | None = None
    """If set, the workers keep the answer's hidden states under it, and no jump skips the last pass."""
    sources: tuple[str, ...] = field(default=(), repr=False)
    """Empty unless the grammar needs them."""
    max_retracted: int = 0
    """How many invented tokens may give way to null. They need room in the context, beyond any budget."""
    request_key: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)
    """The sequences that have the same one share a budget for the time of their masks."""
    watch: Watch | None = None
    """If set, the deltas say where the mask overruled the model."""
    shown: tuple[int, ...] | None = None
    """If set, the model reads these tokens in place of the opening: the same values, as it wrote them itself."""


@dataclass(frozen=True)
class EngineRequest:
    """One sequence to generate."""

    prompt: Prompt
    max_tokens: int
    sampling: Sampling
    ending: FreeEnding | GrammarEnding
    priority: int = 0


@dataclass(frozen=True)
class TokenLogprob:
    token: int
    logprob: float
    likeliest: list[tuple[int, float]]
    text: bytes | None = None
    """What the token became in the reply, if a change of layout touched it."""
    is_drafted: bool = False
    """Whether a draft guessed the token, so that it took no forward pass of its own."""

    @classmethod
    def certain(cls, token: int, max_listed: int) -> "TokenLogprob":
        """For a token that was not sampled, which is its own only candidate."""
        return cls(token, 0.0, [(token, 0.0)][:max_listed])


@dataclass(frozen=True)
class Call:
    index: int
    id: str
    name: str
    is_custom: bool
    extra_content: dict[str, Any] | None = field(default=None, compare=False)
    """What an upstream model attached to the call, and wants back in the next request."""


@dataclass(frozen=True)
class CallPiece:
    """More of a call's arguments, or of a custom tool's input."""

    call: Call
    text: str
    is_first: bool
    is_last: bool


class Retractions(NamedTuple):
    """A sequence's so far. Places count from the start of its opening."""

    settled_tokens: int
    """No later retraction touches these."""
    made: Sequence[tuple[int, int, Sequence[int]]]
    """Each one's start and end, and the tokens that stand there in the answer."""


class Overruling(NamedTuple):
    """A sampled token in whose place the mask forbade the model's likeliest one."""

    place: int
    """It counts from the start of the sequence's opening."""
    wanted: int
    share: float
    """How much of the model's probability the mask removed."""


@dataclass(frozen=True)
class Overruled:
    """A value that the model meant to write otherwise than the reply has it."""

    text: str
    outcome: Literal["converted", "chosen", "dropped", "replaced"]
    is_certain: bool = False
    """The text had one meaning, or the caller's locale or time zone settled it. Such a value needs no review."""


@dataclass
class Delta:
    """The next piece of one sequence. The output parser splits it: thinking comes first, then text, then calls."""

    text: str = ""
    tokens: list[int] = field(default_factory=list)
    logprobs: list[TokenLogprob] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    closed_early: bool = False
    retractions: Retractions | None = None
    overrulings: Sequence[Overruling] = ()
    """Those among this delta's tokens."""
    usage: Usage = Usage()
    """The sequence's so far, so only that of its last delta is added up."""
    reasoning: str = ""
    answer_start: int = 0
    """How many of the sequence's tokens come before its answer. It is set once the thinking is over."""
    calls: Sequence[CallPiece] = ()
    slots: dict[str, str] | None = None
    field_scores: dict[str, list[dict[str, Any]]] | None = None
    confidence: dict[str, float] | None = None
    review: list[str] | None = None
    spans: dict[str, Span] | None = None
    overruled: dict[str, Overruled] | None = None
    refusal: str = ""
    changes: list[dict[str, Any]] | None = None
    """What was repaired in an upstream model's answer."""
    extra_content: dict[str, Any] | None = None
    """What an upstream model attached to its message, as a Call's."""
    prompt_logprobs: Sequence[TokenLogprob] = ()
    """In the first delta, for each token of the prompt but the first."""
    stop_string: str | None = None

    @staticmethod
    def joined(deltas: Sequence["Delta"]) -> "Delta":
        """What is said once, such as the finish reason, is in the last."""
        return replace(
            deltas[-1],
            text="".join(delta.text for delta in deltas),
            tokens=[token for delta in deltas for token in delta.tokens],
            logprobs=[row for delta in deltas for row in delta.logprobs],
            prompt_logprobs=[row for delta in deltas for row in delta.prompt_logprobs],
            reasoning="".join(delta.reasoning for delta in deltas),
            calls=[piece for delta in deltas for piece in delta.calls],
        )

    def extensions(self) -> dict[str, Any]:
        """Our own fields, which every wire format adds to a choice."""
        fields: dict[str, Any] = {"closed_early": self.closed_early or None, "slots": self.slots, "spans": self.spans}
        fields |= {"field_scores": self.field_scores, "confidence": self.confidence, "review": self.review}
        if overruled := self.overruled:
            fields["overruled"] = {at: {"text": each.text, "outcome": each.outcome} for at, each in overruled.items()}
        repairs = {} if self.changes is None else {"repaired": bool(self.changes), "changes": self.changes}
        return {name: value for name, value in fields.items() if value is not None} | repairs


Outputs = AsyncGenerator[tuple[int, Delta]]
"""Each choice's index and next delta."""
