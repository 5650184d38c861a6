"""The CPU kernel: NumPy on one row at a time, so that the row stays in the cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def mask_on_cpu(logits: torch.Tensor, masks: NDArray[np.int32], rows: Sequence[int], minus_infinity: int) -> None:
    table = logits.numpy()
    for row, words in zip(rows, np.ascontiguousarray(masks), strict=True):
        _mask_row(table[row], words, minus_infinity)


def _mask_row(values: NDArray[Any], words: NDArray[np.int32], minus_infinity: int) -> None:
    allowed = np.unpackbits(words.view(np.uint8), count=len(values), bitorder="little")
    values ^= minus_infinity
    values *= allowed
    values ^= minus_infinity
