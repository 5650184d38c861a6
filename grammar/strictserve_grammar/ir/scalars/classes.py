"""What a class of characters holds, where ECMA-262 and Python's `re` disagree.

Validators use either dialect, so a class has two readings, and a character counts only if both agree on it.
"""

import re
from functools import cache
from typing import NamedTuple

import regex

from strictserve_grammar.base.caches import MIB, byte_cache
from strictserve_grammar.ir.scalars import ranges
from strictserve_grammar.ir.scalars.errors import ScalarError
from strictserve_grammar.ir.scalars.ranges import Ranges

WORD: Ranges = ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A))
_SPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_SMALLEST_GAP = 64


class Readings(NamedTuple):
    ecma: Ranges
    python: Ranges

    @classmethod
    def of(cls, points: Ranges) -> "Readings":
        points = ranges.intersect(ranges.merge(points), ranges.EVERY)
        return cls(points, points)

    @classmethod
    def union(cls, members: "list[Readings]") -> "Readings":
        return cls(*(ranges.merge(span for member in members for span in member[side]) for side in (0, 1)))

    def inverted(self) -> "Readings":
        return Readings(ranges.invert(self.ecma), ranges.invert(self.python))

    def ignoring_case(self) -> "Readings":
        return Readings(_fold(self.ecma, re.IGNORECASE | re.ASCII), _fold(self.python, re.IGNORECASE))

    def bound(self, inner: bool) -> Ranges:
        return self.ecma if self.ecma == self.python else _bound(self, inner)


@byte_cache(8 * MIB)
def _bound(readings: Readings, inner: bool) -> Ranges:
    return ranges.intersect(*readings) if inner else ranges.merge(readings.ecma + readings.python)


DOT = Readings(ranges.invert(ranges.of_characters("\n\r\u2028\u2029")), ranges.invert(ranges.of_characters("\n")))


@cache
def shorthand(letter: str) -> Readings:
    r"""The class of `\d`, `\s`, `\w` or their capitals."""
    if letter.isupper():
        return shorthand(letter.lower()).inverted()
    if letter == "d":
        return Readings(((0x30, 0x39),), ranges.of_python_class(r"\d"))
    if letter == "s":
        return Readings(ranges.of_characters(_SPACE + "\ufeff"), ranges.of_characters(_SPACE + "\x1c\x1d\x1e\x1f\x85"))
    # Python's has hundreds of ranges, which are slow to compile. Closing small gaps only adds to the disagreement.
    gaps = ranges.invert(ranges.of_python_class(r"\w"))
    kept = [(low, high) for low, high in gaps if low < 0x100 or high - low >= _SMALLEST_GAP]
    return Readings(WORD, ranges.invert([*kept, *ranges.of_characters(_SPACE + "\ufeff")]))


@byte_cache(8 * MIB)
def unicode_property(name: str) -> Readings:
    try:
        runs = regex.finditer(rf"\p{{{name}}}+", ranges.every_character())
    except regex.error:
        raise ScalarError(f"the pattern names an unknown Unicode property, {name!r}") from None
    return Readings.of(tuple((run.start(), run.end() - 1) for run in runs))


@cache
def _cased_characters() -> str:
    return "".join(regex.findall(r"\p{Cased}", ranges.every_character()))


@byte_cache(8 * MIB)
def _fold(points: Ranges, flags: int) -> Ranges:
    if not points:
        return points
    members = "".join(f"\\U{low:08x}-\\U{high:08x}" for low, high in points)
    return ranges.merge(points + ranges.of_characters(re.findall(f"[{members}]", _cased_characters(), flags)))
