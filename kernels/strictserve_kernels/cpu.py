"""The CPU kernel: NumPy on one row at a time, so that the row stays in the cache."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

# Listing tokens beats a pass over the whole row while no more than this share of a mask's bytes hold any.
LISTED_SHARE = 1 / 8


def mask_on_cpu(logits: torch.Tensor, masks: NDArray[np.int32], rows: Sequence[int], minus_infinity: int) -> None:
    table = logits.numpy()
    covered = min(table.shape[1], masks.shape[1] * 32)
    for index, row in enumerate(rows):
        _mask_row(table[row, :covered], masks[index].tobytes(), minus_infinity)
    if covered < table.shape[1]:
        table[list(rows), covered:] = minus_infinity


def _mask_row(values: NDArray[Any], mask: bytes, minus_infinity: int) -> None:
    allowed, disallowed = _list_rare_side(mask, len(values))
    if disallowed is not None:
        values[disallowed] = minus_infinity
    elif allowed is not None:
        kept = values[allowed]
        values.fill(minus_infinity)
        values[allowed] = kept
    else:
        # Times 1 the two XORs cancel; times 0 only the second is left. Unlike np.where, this never branches.
        values ^= minus_infinity
        values *= np.unpackbits(np.frombuffer(mask, np.uint8), count=len(values), bitorder="little")
        values ^= minus_infinity


@lru_cache(maxsize=64)
def _list_rare_side(mask: bytes, width: int) -> tuple[NDArray[np.intp] | None, NDArray[np.intp] | None]:
    """The allowed tokens or the disallowed ones, if either are few. Cached: a string has one mask for many steps."""
    bits = np.frombuffer(mask, np.uint8)
    limit = len(bits) * LISTED_SHARE
    if np.count_nonzero(bits) <= limit:
        return _set_bits(bits, width), None
    inverted = ~bits
    if np.count_nonzero(inverted) <= limit:
        return None, _set_bits(inverted, width)
    return None, None


def _set_bits(bits: NDArray[np.uint8], width: int) -> NDArray[np.intp]:
    # nonzero is vectorised for booleans only.
    occupied = (bits != 0).nonzero()[0]
    found = np.unpackbits(bits[occupied], bitorder="little").view(np.bool_).nonzero()[0]
    positions = (occupied[found >> 3] << 3) | (found & 7)
    return positions[: positions.searchsorted(width)]
