"""Turns the bytes that a grammar forces into tokens that are safe to append without the model."""

import re
from itertools import accumulate, takewhile
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from strictserve_grammar.backends.native import NativeParser
from strictserve_grammar.base.bitmasks import Mask, mask_of
from strictserve_grammar.base.caches import MIB, byte_cache
from strictserve_grammar.matchers.parser import Parser
from strictserve_grammar.vocab.vocabulary import Vocabulary

AnyParser = TypeVar("AnyParser", bound=Parser[Any])

_LONGEST_REMEMBERED_RUN = 256
_ENDS_IN_INDENT = re.compile(rb"\s[ \t]")


class Moving(Protocol):
    """Anything that itself moves on with each token, as a matcher or a native parser does."""

    def mask(self) -> Mask: ...
    def advance(self, token: int) -> bool: ...


class Trial(Generic[AnyParser]):
    """Moves on from a parser. That parser must be restored afterwards."""

    def __init__(self, parser: AnyParser) -> None:
        self.parser = parser

    def mask(self) -> Mask:
        return self.parser.mask()

    def advance(self, token: int) -> bool:
        moved = self.parser.advance(token)
        self.parser = moved or self.parser
        return moved is not None


class Forcing:
    """Shared by all matchers over one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.index = vocabulary, vocabulary.index
        self._remembered_split = byte_cache(8 * MIB)(self._split)
        self._extensions = byte_cache(16 * MIB)(self._find_extensions)

    def advance_over(self, trial: Moving, text: bytes) -> list[int]:
        """Takes the forced text, up to the first token boundary at which an allowed token reaches past its end.

        Otherwise the model would be given `" "` and have to write `"true"`, where it has only ever seen `" true"`.
        """
        split = self._remembered_split if len(text) <= _LONGEST_REMEMBERED_RUN else self._split
        run: list[int] = []
        for token, tail in split(text):
            if (tail and np.count_nonzero(trial.mask() & self._extensions(tail))) or not trial.advance(token):
                break
            run.append(token)
        return run

    def forced_by(self, native: NativeParser) -> list[int]:
        """The tokens that a native parser forces, then an end token if only that is left. It ends where it started."""
        run = self.advance_over(native, native.forced_bytes())
        ending = [self.vocabulary.end_tokens[0]] if native.must_end() else []
        if run:
            native.rollback(len(run))
        return run + ending

    def _split(self, text: bytes) -> tuple[tuple[int, bytes], ...]:
        """Each token of the text, with the rest of the text from there on if some longer token starts with that."""
        tokens = self._tokens_before_value(text) if _ENDS_IN_INDENT.match(text[-2:]) else self.vocabulary.encode(text)
        starts = accumulate((len(self.index.pieces[token]) for token in tokens), initial=0)
        tails = (text[start:] if len(text) - start < self.index.longest else b"" for start in starts)
        return tuple(
            (token, tail if tail and self.index.longer_than(tail).size else b"")
            for token, tail in zip(tokens, tails, strict=False)
        )

    def _tokens_before_value(self, text: bytes) -> list[int]:
        """The tokens of text that ends in an indent, as far as they are the same whatever comes next.

        An indent's last space mostly belongs to the next token, as in `" true"`. In many tokenizers only digits stand
        without it, so a model that is given the whole indent can only go on with a number.
        """
        options = zip(*(self.vocabulary.encode(text + start) for start in (b'"', b"1", b"true")), strict=False)
        return [tokens[0] for tokens in takewhile(lambda tokens: len(set(tokens)) == 1, options)]

    def _find_extensions(self, tail: bytes) -> Mask:
        return mask_of([self.index.longer_than(tail)], self.index.words)
