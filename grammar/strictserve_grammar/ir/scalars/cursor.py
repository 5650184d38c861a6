"""A point in the JSON text of a string (between its quotes) or of a number, and cheap bounds on the ways to end it."""

import heapq
import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from random import Random
from typing import NamedTuple

from strictserve_grammar.base.caches import MIB, flat_cache
from strictserve_grammar.ir.scalars import derivatives, ranges
from strictserve_grammar.ir.scalars.lowering import ESCAPED, escape_json
from strictserve_grammar.ir.scalars.ranges import Ranges
from strictserve_grammar.ir.scalars.terms import (
    ANY_CHAR,
    ANYTHING,
    NOTHING,
    Kind,
    Term,
    chars,
    concat,
    either,
    is_run,
    repeat,
)

LONGEST_DETOUR = 12

_PLAIN = (
    rb"[ !#-\[\]-\x7f]+|[\xc2-\xdf][\x80-\xbf]"
    rb"|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]"
    rb"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2}"
)
_WHOLE_CHARACTERS = re.compile(rb"(?:" + _PLAIN + rb'|\\["\\bfnrt]|\\u00(?:0[0-7bef]|1[0-9a-f]))*')
_ESCAPES = {escape_json(chr(point)).encode(): point for low, high in ESCAPED for point in range(low, high + 1)}
_WIDEST = len(r"\u0000")


class Cursor(NamedTuple):
    """`term` holds what may follow the whole characters so far. `pending` is the start of the next one."""

    term: Term
    pending: bytes = b""

    @property
    def can_end(self) -> bool:
        return self.term.nullable and not self.pending

    def advance(self, data: bytes) -> "Cursor | None":
        """None where the bytes are plainly wrong. Only `ending` tells for sure whether a way on is left."""
        text, pending = split_characters(self.pending + data)
        if pending and not _characters_starting_with(pending):
            return None
        term = self.term
        for index, character in enumerate(text):
            if term is NOTHING or term is ANYTHING:
                break
            if is_run(term) and term.parts[0] is ANY_CHAR:
                count = len(text) - index
                term = repeat(ANY_CHAR, max(term.data[0] - count, 0), term.data[1] - count)
                break
            term = derivatives.derive(term, character)
        return None if term is NOTHING else Cursor(term, pending)

    def ending(self) -> bytes | None:
        """The rest of a member with the fewest characters."""
        text = derivatives.shortest(_rest(self))
        return None if text is None else self._as_json(text)

    def endings(self) -> Iterator[bytes]:
        """The rest of every member, the shortest first."""
        return map(self._as_json, derivatives.members(_rest(self)))

    def listed_endings(self, limit: int) -> list[bytes]:
        """The shortest endings, if the members are listed."""
        rest = _rest(self)
        return list(map(self._as_json, heapq.nsmallest(limit, rest.data, len))) if rest.kind is Kind.WORDS else []

    def detours(self) -> Iterator[bytes]:
        """Endings that first stray ever further, and so soon leave any crowd of short ones behind. Always the same."""
        random = Random(0)
        for length in range(2, 2 * LONGEST_DETOUR + 2):
            term, text = _rest(self), ""
            while len(text) < length // 2 and (moves := derivatives.moves(term)):
                _, points, term = random.choice(moves[:4])
                text += random.choice(list(islice(derivatives.in_order(points), 10)))
            if (ending := derivatives.shortest(term)) is not None:
                yield self._as_json(text + ending)

    def _as_json(self, text: str) -> bytes:
        return escape_json(text).encode()[len(self.pending) :]


def split_characters(data: bytes) -> tuple[str, bytes]:
    """The characters that the start of this JSON text stands for, and the bytes that are left."""
    if data.isalnum():
        return data.decode(), b""
    whole = _WHOLE_CHARACTERS.match(data)
    assert whole
    text = whole[0].decode()
    return json.loads(f'"{text}"') if "\\" in text else text, data[whole.end() :]


@lru_cache(maxsize=1 << 12)
def _characters_starting_with(pending: bytes) -> Ranges:
    lead = pending[0]
    if not 0xC2 <= lead <= 0xF4:
        return ranges.merge((point, point) for escape, point in _ESCAPES.items() if escape.startswith(pending))
    length = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    if len(pending) >= length or any(byte >> 6 != 2 for byte in pending[1:]):
        return ()
    point, unknown = lead & (0x7F >> length), 6 * (length - len(pending))
    for byte in pending[1:]:
        point = point << 6 | byte & 0x3F
    low, high = max(point << unknown, (0x80, 0x800, 0x10000)[length - 2]), (point + 1 << unknown) - 1
    return ranges.intersect(((low, high),), ranges.EVERY) if low <= high else ()


def _rest(cursor: Cursor) -> Term:
    return _restricted(cursor.term, _characters_starting_with(cursor.pending)) if cursor.pending else cursor.term


@flat_cache(MIB)
def _restricted(term: Term, first: Ranges) -> Term:
    blocks = ((ranges.intersect(first, points), rest) for _, points, rest in derivatives.moves(term))
    return either(*(concat(chars(points), rest) for points, rest in blocks if points))


@flat_cache(MIB)
def is_extendable(term: Term) -> bool:
    """True only if every member starts a longer one, so that no prefix can ever run out of members."""
    match term.kind:
        case Kind.REPEAT:
            return term.data[1] == math.inf and term.plain
        case Kind.CONCAT:
            return is_extendable(term.parts[-1])
        case Kind.EITHER:
            return all(map(is_extendable, term.parts))
        case Kind.NOT:
            return term.parts[0].longest < math.inf
        case Kind.BOTH:
            binding = [part for part in term.parts if not holds_all_long_strings(part)]
            return len(binding) <= 1 and all(map(is_extendable, binding))
    return False


def holds_all_long_strings(term: Term) -> bool:
    if term.kind is Kind.NOT:
        return term.parts[0].longest < math.inf
    return is_run(term) and term.parts[0] is ANY_CHAR and term.longest == math.inf


@flat_cache(MIB)
def longest_ending(term: Term) -> float:
    """For the shortest ending, or any listed one."""
    if term.kind is Kind.WORDS:
        return max((len(escape_json(text).encode()) for text in term.data), default=0)
    return _WIDEST + _characters(term) * _width(term)


@flat_cache(MIB)
def longest_fresh_ending(term: Term) -> float:
    """For an ending that must also avoid the values written before."""
    if term.kind is Kind.WORDS:
        return longest_ending(term)
    nearby = _characters(term) + LONGEST_DETOUR if is_extendable(term) and _loops_branch(term) else math.inf
    return _WIDEST * (1 + min(term.longest, nearby))


def _loops_branch(term: Term) -> bool:
    """Whether each further character multiplies the members, as it does not in `a+`."""
    if term.kind is Kind.REPEAT and term.longest == math.inf:
        return least_count(term.parts[0]) > 1
    return term.kind is Kind.NOT or all(map(_loops_branch, term.parts))


@flat_cache(MIB)
def _characters(term: Term) -> float:
    match term.kind:
        case Kind.CONCAT:
            parts = term.parts if term.plain else ()
            return sum(map(_characters, parts)) if parts else term.longest
        case Kind.REPEAT if term.plain:
            return max(term.data[0] - 1, 0) * term.parts[0].shortest + _characters(term.parts[0])
        case Kind.EITHER:
            return max(map(_characters, term.parts))
        case Kind.NOT if holds_all_long_strings(term):
            return min(term.parts[0].longest + 1, _beyond_words(term.parts[0]))
        case Kind.BOTH:
            return min(term.longest, _characters_of_intersection(term))
    return term.longest


def _beyond_words(term: Term) -> float:
    # One more character escapes a list of words, unless the list has a word for every character.
    return 1 if term.kind is Kind.WORDS and len(term.data) < 1_000_000 else math.inf


def _characters_of_intersection(term: Term) -> float:
    """Follow any member until the conditions on length are met, then end the one other part as soon as it can."""
    lengths = [part for part in term.parts if holds_all_long_strings(part) or _counts_only(part)]
    others = [part for part in term.parts if part not in lengths]
    if len(others) > 1:
        return math.inf
    settled = max(part.parts[0].longest + 1 if part.kind is Kind.NOT else part.shortest for part in lengths)
    return settled + sum(map(_characters, others))


def _counts_only(term: Term) -> bool:
    return is_run(term) and term.parts[0] is ANY_CHAR


@flat_cache(MIB)
def _width(term: Term) -> int:
    """The bytes of a character in a shortest ending."""
    if term.kind is Kind.CHARS:
        return len(escape_json(derivatives.pick(term.data)).encode())
    if term.kind is Kind.WORDS:
        return max((len(escape_json(character).encode()) for character in set().union(*term.data)), default=1)
    return max(map(_width, term.parts)) if term.plain else _WIDEST


@flat_cache(MIB)
def least_count(term: Term) -> float:
    """A lower bound on how many strings the term holds."""
    if not term.plain:
        return math.inf if is_extendable(term) and not derivatives.is_empty(term) else 0
    match term.kind:
        case Kind.CHARS:
            return sum(high - low + 1 for low, high in term.data)
        case Kind.WORDS:
            return len(term.data)
        case Kind.EITHER:
            return max(map(least_count, term.parts))
    if term.longest == math.inf:
        return math.inf
    if term.kind is Kind.REPEAT:
        return least_count(term.parts[0]) ** (min(term.data[1], 8) if is_run(term) else 1)
    even = [least_count(part) for part in term.parts if part.shortest == part.longest]
    return math.prod(even) * max((least_count(part) for part in term.parts if part.shortest < part.longest), default=1)


@flat_cache(MIB)
def takes_any_digits(term: Term, count: int) -> bool:
    """Whether every string of that many digits is a member."""
    if count == 0:
        return term.nullable
    return all(takes_any_digits(derivatives.derive(term, digit), count - 1) for digit in "0123456789")
