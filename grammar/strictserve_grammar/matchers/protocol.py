"""The one matcher protocol. Each engine is a subclass, and end tokens, validation and rollback are written once."""

import copy
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import index
from typing import Any, NamedTuple, Self

import numpy as np

from strictserve_grammar.base.bitmasks import Mask, allow, mask_words
from strictserve_grammar.vocab.vocabulary import Vocabulary


class Retraction(NamedTuple):
    """In the answer, these tokens take the place of the accepted ones from `start` up to `end`."""

    start: int
    end: int
    tokens: tuple[int, ...]


@dataclass(frozen=True)
class MatcherInputs:
    """What belongs to one request. A grammar is cached and shared, so it can hold none of this."""

    max_tokens: int | None = None
    """The token budget: an end token comes after at most so many others."""
    max_rollback: int = 0
    """How many of the latest tokens `rollback` can take back."""
    sources: tuple[str, ...] = ()
    """The texts of which each `x-verbatim` string is a part."""
    max_retracted: int = 0
    """How many tokens `Matcher.retractions` may replace in all. They do not count toward the budget."""
    fixed_tokens: int = 0
    """So many tokens at the start are never retracted."""


class Matcher(ABC):
    """Follows one answer, token by token. It comes from `Grammar.matcher`, and one thread may use it at a time.

    `finished` says that an end token was accepted; from then on only end tokens are allowed.
    `closed_early` says that the token budget steered the output.

    A checkpoint is a shallow copy of the attributes. So a subclass replaces its state and never changes it in place,
    or else undoes the change in `_rewind`. Its methods are not called while `finished` holds.
    """

    __slots__ = ("__dict__", "__weakref__", "_history")  # Keeps the history out of its own checkpoints.

    def __init__(self, vocabulary: Vocabulary, inputs: MatcherInputs) -> None:
        self.finished = self.closed_early = False
        self.retractions: tuple[Retraction, ...] = ()
        self._vocabulary = vocabulary
        self._words = mask_words(vocabulary.size)
        self._budget = math.inf if inputs.max_tokens is None else inputs.max_tokens
        self._length = 0  # Accepted tokens, without end tokens
        self._history: deque[dict[str, Any]] = deque(maxlen=inputs.max_rollback)

    def mask(self) -> Mask:
        """Token t is allowed if bit t % 32 of word t // 32 is set."""
        out = np.empty(self._words, np.int32)
        self.fill(out)
        return out

    def fill(self, out: Mask) -> None:
        """Write the mask into `out`."""
        if out.shape != (self._words,) or out.dtype != np.int32 or not out.flags.carray:
            raise ValueError(f"the mask needs a writable, contiguous row of {self._words} int32 words")
        if self.finished:
            out[:] = 0
            allow(out, self._vocabulary.end_tokens)
        else:
            self._fill(out)

    def advance(self, token: int) -> bool:
        """Accept the token. False, and no change, if it is not allowed."""
        checkpoint = vars(self).copy() if self._history.maxlen else None
        accepted = self._accept(token)
        if accepted and checkpoint:
            self._history.append(checkpoint)
        return accepted

    def validate(self, tokens: Iterable[int]) -> int:
        """How many of the tokens, from the first on, `advance` would accept. It changes nothing."""
        checkpoint = vars(self).copy()
        try:
            return len(list(takewhile(self._accept, tokens)))
        finally:
            self._restore(checkpoint)

    def rollback(self, count: int) -> None:
        """Take back the latest accepted tokens, end tokens included."""
        if not 0 <= count <= len(self._history):
            kept = f"{len(self._history)} are kept, and max_rollback is {self._history.maxlen}"
            raise ValueError(f"cannot roll back {count} tokens: {kept}")
        if count:
            self._restore([self._history.pop() for _ in range(count)][-1])

    def forced_tokens(self) -> list[int]:
        """The tokens for the text that must come next, then an end token if only that is left. Does not advance."""
        return [] if self.finished else self._forced_tokens()

    def likely_bytes(self) -> bytes:
        """A guess at the text up to the next value, for drafts: it keeps the layout so far and the schema's key order.

        Empty inside a free value, and wherever `forced_tokens` is all that is known. Does not advance.
        """
        return b""

    def copy(self) -> Self:
        """An independent matcher in the same state. It can roll back only what it accepts itself."""
        twin = copy.copy(self)
        twin._history = deque(maxlen=self._history.maxlen)
        twin._detach()
        return twin

    @property
    def settled_tokens(self) -> int:
        """How many of the accepted tokens, without end tokens, no further retraction can touch."""
        return self._length

    @property
    def json_state(self) -> Any:
        """The JSON reader's `State`, if one follows the answer and nothing else could."""
        return None

    @property
    def _left(self) -> float:
        return self._budget - self._length

    def _accept(self, token: int) -> bool:
        token = index(token)
        if token in self._vocabulary.end_tokens:
            self.finished = self.finished or self._end(token)
            return self.finished
        accepted = not self.finished and self._advance(token)
        self._length += accepted
        return accepted

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        if count := self._length - checkpoint["_length"]:
            self._rewind(count)
        self.__dict__ = checkpoint

    @abstractmethod
    def _fill(self, out: Mask) -> None:
        """Allow every token that can come next, and the end tokens if the answer may end."""

    @abstractmethod
    def _advance(self, token: int) -> bool:
        """Take any integer but an end token. If the mask forbids it, return False and change nothing."""

    @abstractmethod
    def _end(self, token: int) -> bool:
        """Whether this end token is allowed."""

    def _forced_tokens(self) -> list[int]:
        return []

    def _state_key(self) -> Hashable | None:
        """Two of a grammar's matchers with no budget and equal keys do the same from here on. None: it has no key."""
        return None

    def _token_classes(self) -> Sequence[int] | None:
        """A number for each token. Those that share one, other than 0, lead to the same key, or are all refused."""
        return None

    def _needed_tokens(self) -> float:
        """While more than these are left, a budget changes nothing about the next token."""
        return math.inf

    def _limit(self, left: float) -> None:
        """Starts a new budget. More are left than it needs, or were before the last token."""
        self._budget, self.closed_early = self._length + left, False

    def _rewind(self, count: int) -> None:  # noqa: B027
        """Undo what the latest calls of `_advance` changed in place."""

    def _detach(self) -> None:  # noqa: B027
        """Copy whatever a shallow copy must not share."""


class FrontMatcher(Matcher):
    """Stands in front of another matcher, which it takes back with itself."""

    def __init__(self, inner: Matcher, inputs: MatcherInputs) -> None:
        super().__init__(inner._vocabulary, inputs)
        self._inner, self._inner_checkpoint = inner, vars(inner).copy()

    def likely_bytes(self) -> bytes:
        return self._inner.likely_bytes()

    def _step(self, token: int) -> bool:
        if accepted := self._inner._accept(token):
            self._inner_checkpoint, self.closed_early = vars(self._inner).copy(), self._inner.closed_early
        return accepted

    def _end(self, token: int) -> bool:
        return self._step(token)

    def _forced_tokens(self) -> list[int]:
        return self._inner.forced_tokens()

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        self.__dict__ = checkpoint
        self._inner._restore(self._inner_checkpoint.copy())

    def _detach(self) -> None:
        self._inner = self._inner.copy()
        self._inner_checkpoint = vars(self._inner).copy()
