"""Sets of code points, as sorted inclusive ranges. Surrogates are in none: UTF-8 cannot hold them."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cache

import numpy as np

Ranges = tuple[tuple[int, int], ...]

LAST = 0x10FFFF
_LAST_LETTER = 0x3FFFF  # The higher planes hold no letters or digits.
EVERY: Ranges = ((0, 0xD7FF), (0xE000, LAST))


def merge(spans: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(spans):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


def invert(spans: Iterable[tuple[int, int]]) -> Ranges:
    gaps, start = [], 0
    for low, high in merge([*spans, (0xD800, 0xDFFF), (LAST + 1, LAST + 1)]):
        if low > start:
            gaps.append((start, low - 1))
        start = high + 1
    return tuple(gaps)


def intersect(first: Ranges, second: Ranges) -> Ranges:
    common, index = [], 0
    for low, high in first:
        while index < len(second) and second[index][1] < low:
            index += 1
        for start, end in second[index:]:
            if start > high:
                break
            common.append((max(low, start), min(high, end)))
    return tuple(common)


def subtract(first: Ranges, second: Ranges) -> Ranges:
    return invert(invert(first) + second)


def of_characters(characters: Iterable[str]) -> Ranges:
    return merge((ord(character), ord(character)) for character in characters)


def contains(ranges: Ranges, point: int) -> bool:
    index = bisect_right(ranges, (point, LAST))
    return index > 0 and point <= ranges[index - 1][1]


def every_character(last: int = LAST) -> str:
    """The text whose character at each index is that code point, for a regex engine to scan."""
    return np.arange(last + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


@cache
def of_python_class(expression: str) -> Ranges:
    runs = re.finditer(f"{expression}+", every_character(_LAST_LETTER))
    return intersect(tuple((run.start(), run.end() - 1) for run in runs), EVERY)
