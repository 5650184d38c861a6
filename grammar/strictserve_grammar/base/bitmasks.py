"""Token bitmasks, laid out as vLLM wants them: token t is bit t % 32 of word t // 32."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.int32]
Bits = NDArray[np.bool_]
Tokens = NDArray[np.intp]


def mask_words(vocabulary_size: int) -> int:
    return (vocabulary_size + 31) // 32


def unpack(mask: Mask) -> Bits:
    return np.unpackbits(mask.view(np.uint8), bitorder="little").view(np.bool_)


def pack(bits: Bits) -> Mask:
    return np.packbits(bits, bitorder="little").view(np.int32)


def mask_of(groups: Iterable[Tokens | Sequence[int]], words: int) -> Mask:
    """Allows just the tokens of these groups."""
    bits = np.zeros(32 * words, np.bool_)
    for tokens in groups:
        bits[np.asarray(tokens, np.intp)] = True
    return pack(bits)


def tokens_of(mask: Mask) -> Tokens:
    return np.flatnonzero(unpack(mask))


def allows(mask: Mask, token: int) -> bool:
    return bool(mask.item(token >> 5) >> (token & 31) & 1)


def allow(mask: Mask, tokens: Iterable[int]) -> None:
    for token in tokens:
        mask.view(np.uint8)[token >> 3] |= 1 << (token & 7)


def forbid(mask: Mask, tokens: Iterable[int]) -> None:
    for token in tokens:
        mask.view(np.uint8)[token >> 3] &= 0xFF ^ 1 << (token & 7)
