"""Cuts planned text into few tokens."""

import re
from collections.abc import Iterable
from itertools import groupby

from strictserve_grammar.base.caches import MIB, byte_cache
from strictserve_grammar.ir.symbols import Marker
from strictserve_grammar.matchers.earley import lexemes
from strictserve_grammar.matchers.earley.lexemes import Lexeme
from strictserve_grammar.vocab.token_index import TokenIndex

Piece = bytes | Marker

# Tokens seldom reach across the start of a word, so each word is tokenized apart, and remembered.
_WORD_START = re.compile(rb"(?<=\S)(?= )")


class PlanTokenizer:
    def __init__(self, token_index: TokenIndex) -> None:
        self._word = byte_cache(16 * MIB)(token_index.tokens)
        self.ending = byte_cache(16 * MIB)(self._ending)

    def cost(self, text: bytes) -> int:
        return sum(len(self._word(word)) for word in _WORD_START.split(text))

    def tokenize(self, pieces: Iterable[Piece]) -> tuple[int, ...]:
        """It never gives more tokens than the pieces cost apart."""
        tokens: list[int] = []
        for _, group in groupby(pieces, type):
            run = list(group)
            texts = [piece for piece in run if isinstance(piece, bytes)]
            tokens += [piece.token for piece in run if isinstance(piece, Marker)]
            together, apart = self._tokens([b"".join(texts)]), self._tokens(texts)
            tokens += together if len(together) <= len(apart) else apart
        return tuple(tokens)

    def _tokens(self, texts: list[bytes]) -> list[int]:
        return [token for text in texts for word in _WORD_START.split(text) for token in self._word(word)]

    def _ending(self, lexeme: Lexeme) -> tuple[int, Piece]:
        """The cheapest way found to finish the lexeme, after its cost."""
        if isinstance(lexeme, Marker):
            return 1, lexeme
        return min((self.cost(text), text) for text in lexemes.endings(lexeme))


def split_words(text: bytes, length: int) -> list[bytes]:
    """Pieces of about this length, cut where that costs no token if possible."""
    pieces = [b""]
    for word in _WORD_START.split(text):
        if len(pieces[-1]) >= length:
            pieces.append(b"")
        pieces[-1] += word
    return [piece[start : start + 4 * length] for piece in pieces for start in range(0, len(piece), 4 * length)]
