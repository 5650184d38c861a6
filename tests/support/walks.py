"""Seeded random walks through a contender's masks."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from strictserve_grammar import Vocabulary

BUDGET = 300

Row = NDArray[np.int32]


class Cursor(NamedTuple):
    """`fill` writes the mask into a row that is agreed beforehand."""

    fill: Callable[[], object]
    advance: Callable[[int], object]


class StuckError(Exception):
    pass


class Walker:
    def __init__(self, vocabulary: Vocabulary, row: Row) -> None:
        self._vocabulary = vocabulary
        self._row = row
        # Uniform choices would hardly ever leave a string, so some go to the tokens that shape a document.
        shaping = [bool(piece) and set(piece) <= set(b'"\\,:[]{} ') for piece in vocabulary.pieces]
        bits = np.zeros(len(row) * 32, np.uint8)
        bits[np.flatnonzero(shaping)] = 1
        self._shaping = np.packbits(bits, bitorder="little").view(np.int32)

    def walk(self, cursor: Cursor, seed: str | int, budget: int = BUDGET) -> bytes | None:
        """The document, or None if it has not ended within the budget."""
        random, text = Random(seed), b""
        for _ in range(budget + 1):
            cursor.fill()
            shaping = self._row & self._shaping
            token = _pick(shaping if random.random() < 0.3 and shaping.any() else self._row, random)
            if token is None or not cursor.advance(token):
                raise StuckError(text)
            if token in self._vocabulary.end_tokens:
                return text
            text += self._vocabulary.token_bytes(token)
        return None


def _pick(mask: Row, random: Random) -> int | None:
    words = np.flatnonzero(mask)
    if not words.size:
        return None
    word = int(words[random.randrange(words.size)])
    bits = int(mask[word])
    return 32 * word + random.choice([bit for bit in range(32) if bits >> bit & 1])
