"""Cheap bounds on the ways to finish a scalar: the most bytes they take (perhaps infinite), and how many there are."""

import math
from functools import lru_cache

from strictserve_grammar.ir.scalars import derivatives
from strictserve_grammar.ir.scalars.cursor import LONGEST_DETOUR, holds_all_long_strings, is_extendable
from strictserve_grammar.ir.scalars.lowering import spell
from strictserve_grammar.ir.scalars.terms import ANY_CHAR, Kind, Term, is_run

_WIDEST = len(r"\u0000")


@lru_cache(maxsize=1 << 12)
def longest_ending(term: Term) -> float:
    """For the shortest ending, or any listed one."""
    if term.kind is Kind.WORDS:
        return max((len(spell(text).encode()) for text in term.data), default=0)
    return _WIDEST + _characters(term) * _width(term)


@lru_cache(maxsize=1 << 12)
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


@lru_cache(maxsize=1 << 12)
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


@lru_cache(maxsize=1 << 12)
def _width(term: Term) -> int:
    """The bytes of a character in a shortest ending."""
    if term.kind is Kind.CHARS:
        return len(spell(derivatives.pick(term.data)).encode())
    if term.kind is Kind.WORDS:
        return max((len(spell(character).encode()) for character in set().union(*term.data)), default=1)
    return max(map(_width, term.parts)) if term.plain else _WIDEST


@lru_cache(maxsize=1 << 12)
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


@lru_cache(maxsize=1 << 12)
def takes_any_digits(term: Term, count: int) -> bool:
    """Whether every string of that many digits is a member."""
    if count == 0:
        return term.nullable
    return all(takes_any_digits(derivatives.derive(term, digit), count - 1) for digit in "0123456789")
