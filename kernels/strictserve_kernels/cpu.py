"""The CPU kernel, compiled by Numba: NumPy cannot skip the words that allow everything, as most in a string do."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numba import int32, int64, uint32, uint64
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from strictserve_kernels.bits import INTEGER_TYPE_AND_MINUS_INFINITY

# With more disallowed tokens than this in a word, one vector operation beats a store for each.
_FEW_BITS = 4
_ALL_ALLOWED = 0xFFFFFFFF


def mask_on_cpu(
    logits: torch.Tensor, masks: NDArray[np.int32], rows: Sequence[int], measure: bool
) -> torch.Tensor | None:
    measured = _measure(logits, masks, rows) if measure else None
    integer_type, minus_infinity = INTEGER_TYPE_AND_MINUS_INFINITY[logits.dtype]
    (height, width), stride = logits.shape, logits.stride(0)
    # One flat array, so that the compiler knows a row to be contiguous even in a column slice.
    flat = logits.view(integer_type).as_strided(((height - 1) * stride + width,), (1,)).numpy()
    words = np.ascontiguousarray(masks).view(np.uint32)
    _compiled(flat.dtype)(flat, stride, width, words, np.array(rows, np.int64), minus_infinity)
    return measured


def _measure(logits: torch.Tensor, masks: NDArray[np.int32], rows: Sequence[int]) -> torch.Tensor:
    """Finding the likeliest token is quick. The softmax is not, so it runs only where that token is forbidden."""
    measured, table = np.zeros((len(rows), 2), np.float32), logits.float().numpy()
    for index, row in enumerate(rows):
        values, mask = table[row], masks[index]
        measured[index, 0] = token = int(values.argmax())
        if token // 32 >= len(mask) or not int(mask[token // 32]) >> token % 32 & 1:
            allowed = np.unpackbits(np.ascontiguousarray(mask).view(np.uint8), bitorder="little")[: len(values)]
            weights = np.exp(values - values[token])
            measured[index, 1] = 1 - (weights[: len(allowed)] * allowed).sum() / weights.sum()
    return torch.from_numpy(measured)


@cache
def _compiled(dtype: np.dtype[Any]) -> Callable[..., None]:
    # A fixed signature, or a read-only mask would stall traffic with another compilation.
    logit, words = numba.from_dtype(dtype), numba.types.Array(uint32, 2, "C", readonly=True)
    return numba.njit(numba.void(logit[::1], int64, int64, words, int64[::1], logit), nogil=True)(_mask_rows)


def _mask_rows(flat: Any, stride: int, width: int, words: Any, rows: Any, minus_infinity: int) -> None:
    # Indices are unsigned throughout: Numba then leaves out its check for negative ones, which prevents vectorising.
    whole_words = min(words.shape[1], width // 32)
    places = np.empty(whole_words, np.uint64)
    for index in range(len(rows)):
        row, mask = flat[rows[index] * stride : rows[index] * stride + width], words[index]
        # Words with work in them are listed first, with no branch for the processor to guess wrong.
        found = uint64(0)
        for place in range(uint64(whole_words)):
            places[found] = place
            found += uint64(mask[place] != _ALL_ALLOWED)
        for place in places[:found]:
            banned, start = uint32(~mask[place]), uint64(place * uint64(32))
            beyond_few = banned
            for _ in range(_FEW_BITS):
                beyond_few = uint32(beyond_few & (beyond_few - uint32(1)))
            if beyond_few == 0:
                while banned:
                    row[start + uint64(trailing_zeros(banned))] = minus_infinity
                    banned = uint32(banned & (banned - uint32(1)))
            else:
                # A loop of a known length would be unrolled and left scalar.
                for bit in range(uint64(min(32, width))):
                    kept, chosen = row[start + bit], -int32((banned >> uint32(bit)) & uint32(1))
                    row[start + bit] = kept ^ ((kept ^ minus_infinity) & chosen)
        for token in range(whole_words * 32, width):
            if token // 32 >= len(mask) or not (mask[token // 32] >> (token % 32)) & 1:
                row[token] = minus_infinity
