"""Reads and writes the bits of a mask."""

from collections.abc import Iterable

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


def allows(mask: Mask, token: int) -> bool:
    return bool(mask.item(token >> 5) >> (token & 31) & 1)


def allow(mask: Mask, tokens: Iterable[int]) -> None:
    for token in tokens:
        mask.view(np.uint8)[token >> 3] |= 1 << (token & 7)


def forbid(mask: Mask, tokens: Iterable[int]) -> None:
    for token in tokens:
        mask.view(np.uint8)[token >> 3] &= 0xFF ^ 1 << (token & 7)
