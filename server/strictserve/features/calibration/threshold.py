"""Finds a threshold whose precision holds on new rows, by Learn then Test (arXiv 2110.01052).

Each threshold is an exact binomial test. They are tried from the strictest down, and a test that passes hands its share
of the risk on to the next. One early error would end a single such sequence, so the risk is split among a few starts.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

Floats = NDArray[np.float64]

_START_SPACING = 3
# An estimate of the rows needed leans on at least this many, and gives up at this many times the sample.
_FEWEST_TO_EXTRAPOLATE = 5
_MAX_GROWTH = 100


def find_threshold(confidence: Floats, is_right: NDArray[Any], precision: float, risk: float) -> float | None:
    """The lowest that passes. With probability `1 - risk`, new rows at or above it are right at that rate or more."""
    thresholds, accepted, right = sweep(confidence, is_right)
    passed = _last_passed(accepted, right, precision, risk)
    return None if passed is None else float(thresholds[passed])


def fewest_rows(precision: float, risk: float) -> int:
    """How many accepted rows it takes if every one is right."""
    return math.ceil(math.log(risk) / math.log(precision))


def rows_needed(confidence: Floats, is_right: NDArray[Any], precision: float, risk: float) -> int | None:
    """The size at which a sample like this one would give a threshold. None if its surest rows fall short."""
    _, accepted, right = sweep(confidence, is_right)
    is_enough = accepted >= min(_FEWEST_TO_EXTRAPOLATE, len(confidence))
    for growth in np.geomspace(1.05, _MAX_GROWTH, 100):
        if _last_passed(accepted[is_enough] * growth, right[is_enough] * growth, precision, risk) is not None:
            rows = math.ceil(len(confidence) * growth)
            step = 10 ** max(0, len(str(rows)) - 2)
            return int(math.ceil(rows / step) * step)
    return None


def sweep(confidence: Floats, is_right: NDArray[Any]) -> tuple[Floats, Floats, Floats]:
    """Each threshold from the strictest down, with how many rows it accepts and how many of those are right."""
    negated, group = np.unique(-confidence, return_inverse=True)
    return -negated, np.cumsum(np.bincount(group), dtype=float), np.cumsum(np.bincount(group, is_right), dtype=float)


def _last_passed(accepted: Floats, right: Floats, precision: float, risk: float) -> int | None:
    # The chance of so many right rows, were the precision just short of the one asked.
    p_values = np.where(right > 0, betainc(np.maximum(right, 1e-9), accepted - right + 1, precision), 1)
    starts = _starts(accepted[-1], precision, risk)
    shares = np.bincount(np.searchsorted(accepted, starts), minlength=len(accepted)) * risk / len(starts)
    passed, level = None, 0.0
    for place, p_value in enumerate(p_values):
        level += shares[place]
        if level and p_value <= level:
            passed = place
        else:
            level = 0
    return passed


def _starts(rows: float, precision: float, risk: float) -> list[int]:
    """Numbers of accepted rows. They depend on the sample's size alone, and never on which rows are right."""
    count = 1
    while fewest_rows(precision, risk / (count + 1)) * _START_SPACING**count <= rows:
        count += 1
    return [fewest_rows(precision, risk / count) * _START_SPACING**start for start in range(count)]
