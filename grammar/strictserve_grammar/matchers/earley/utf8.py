"""Turns moves on code points into moves on the bytes of UTF-8."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

Spans = tuple[tuple[int, int, int], ...]
"""Sorted ranges of numbers, each with the label of where it leads."""

# By the number of bytes that follow the first: its high bits, and the code points.
_LENGTHS = ((0, 0, 0x7F), (0xC0, 0x80, 0x7FF), (0xE0, 0x800, 0xFFFF), (0xF0, 0x10000, 0x10FFFF))


class Step(NamedTuple):
    """After any of the bytes in the bit set, `owed` more make up one of `spans`, whose labels index `labels`."""

    byte_set: int
    owed: int
    spans: Spans
    labels: tuple[int, ...]


@lru_cache(maxsize=1 << 12)
def first_steps(spans: Spans) -> tuple[Step, ...]:
    steps: list[Step] = []
    for owed, (high_bits, least, most) in enumerate(_LENGTHS):
        clipped = ((max(low, least), min(high, most), label) for low, high, label in spans)
        steps += _steps(tuple(span for span in clipped if span[0] <= span[1]), owed, high_bits)
    return tuple(steps)


@lru_cache(maxsize=1 << 12)
def further_steps(spans: Spans, owed: int) -> tuple[Step, ...]:
    return _steps(spans, owed - 1, 0x80)


def _steps(spans: Spans, owed: int, high_bits: int) -> tuple[Step, ...]:
    size = 64**owed
    blocks = defaultdict(list)
    for low, high, label in spans:
        for block in range(low // size, high // size + 1):
            blocks[block].append((max(low - block * size, 0), min(high - block * size, size - 1), label))
    byte_sets: defaultdict[Spans, int] = defaultdict(int)
    for block, inner in blocks.items():
        byte_sets[tuple(inner)] |= 1 << (high_bits | block)
    steps = []
    for rest, byte_set in byte_sets.items():
        labels = tuple(dict.fromkeys(label for _, _, label in rest))
        steps.append(Step(byte_set, owed, tuple((low, high, labels.index(old)) for low, high, old in rest), labels))
    return tuple(steps)
