"""What the watcher hands over for a second look at a value, and what it gets back."""

from dataclasses import dataclass
from typing import NamedTuple

from strictserve.core.generation import Overruled
from strictserve.core.value_types import Expected
from strictserve.serving.answer_buffer import AnswerBuffer
from strictserve.serving.overruling.documents import Document
from strictserve.serving.overruling.scanner import Value


class Doubt(NamedTuple):
    """An overruling, placed in the buffer and in the model's context."""

    place: int
    """The overruled token's index in the buffer."""
    context_length: int
    token: int
    wanted: bytes
    share: float
    suspect: Value | None = None
    """Set where no mask overruled the model, but this value's text looks wrong. For a string that may be a Decimal's,
    `token` ends the string."""
    amounts: tuple[str, ...] = ()
    """For a suspect number, the prompt's amounts that it may have garbled. `token` then opens a string in its place."""


@dataclass(frozen=True)
class Case:
    doubt: Doubt
    document: Document
    value: Value
    expected: Expected
    parting: int
    """The byte at which the model's text parts from the answer's."""
    text: bytes
    buffer: AnswerBuffer
    context: list[int]

    @property
    def pointer(self) -> str:
        return self.document.pointer_to(self.value)

    @property
    def first_index(self) -> int:
        """That of the value's first token, or of the overruled one if it comes earlier."""
        return min(self.doubt.place, self.buffer.token_at(self.value.slot))

    def context_before(self, index: int) -> list[int]:
        return self.context[: self.doubt.context_length - (self.doubt.place - index)]


class Restart(NamedTuple):
    """The answer keeps so many tokens, and `tokens` follow them. The model reads `shown` in place of them all."""

    kept: int
    tokens: list[int]
    shown: tuple[int, ...]
    budget: int | None


@dataclass
class Result:
    overruled: Overruled | None = None
    restart: Restart | None = None
    confidence: float | None = None
    is_left_out: bool = False
    is_settled: bool = True
    """Otherwise this overruling did not change the value, and a later one still may."""
