"""Regular languages over code points, with intersection and complement.

Terms are interned, so equal terms are one object. Build them with the functions below, which simplify as they go.
"""

import math
from collections.abc import Hashable, Iterable
from enum import Enum, auto
from typing import Any
from weakref import WeakValueDictionary

from strictserve_grammar.base.caches import count_shared
from strictserve_grammar.ir.scalars import ranges
from strictserve_grammar.ir.scalars.ranges import Ranges

_TERM_BYTES, _PART_BYTES = 500, 64


class Kind(Enum):
    CHARS = auto()
    WORDS = auto()
    CONCAT = auto()
    REPEAT = auto()
    EITHER = auto()
    BOTH = auto()
    NOT = auto()


class Term:
    """`data` holds the ranges of CHARS, the sorted strings of WORDS, or the two counts of REPEAT."""

    __slots__ = ("__weakref__", "data", "kind", "longest", "nullable", "parts", "plain", "shortest", "size")

    def __init__(self, kind: Kind, parts: tuple["Term", ...], data: tuple[Any, ...]) -> None:
        self.kind, self.parts, self.data = kind, parts, data
        # A plain term has no intersection or complement, so its two lengths are exact. Those of others are bounds.
        self.plain: bool = kind not in (Kind.BOTH, Kind.NOT) and all(part.plain for part in parts)
        self.size: int = 1 + len(data) + sum(part.size for part in parts)
        self.shortest, self.longest = _lengths(kind, parts, data)
        self.nullable: bool = self.shortest == 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _intern, (self.kind, self.parts, self.data)


def _lengths(kind: Kind, parts: tuple[Term, ...], data: tuple[Any, ...]) -> tuple[float, float]:
    if kind is Kind.CHARS:
        return 1, 1
    if kind is Kind.WORDS:
        return min(map(len, data), default=math.inf), max(map(len, data), default=0)
    if kind is Kind.REPEAT:
        return parts[0].shortest * data[0], parts[0].longest * data[1]
    if kind is Kind.NOT:
        return int(parts[0].nullable), math.inf
    shortest, longest = [part.shortest for part in parts], [part.longest for part in parts]
    if kind is Kind.CONCAT:
        return sum(shortest), sum(longest)
    return (min(shortest), max(longest)) if kind is Kind.EITHER else (max(shortest), min(longest))


_interned: WeakValueDictionary[Hashable, Term] = WeakValueDictionary()


def _intern(kind: Kind, parts: tuple[Term, ...] = (), data: tuple[Any, ...] = ()) -> Term:
    key = (kind, frozenset(parts) if kind in (Kind.EITHER, Kind.BOTH) else parts, data)
    if term := _interned.get(key):
        return term
    texts = sum(map(len, data)) if kind is Kind.WORDS else 0
    count_shared(_TERM_BYTES + _PART_BYTES * (len(parts) + len(data)) + texts)
    return _interned.setdefault(key, Term(kind, parts, data))


def words(texts: Iterable[str]) -> Term:
    return _intern(Kind.WORDS, data=tuple(sorted(set(texts))))


def literal(text: str) -> Term:
    return _intern(Kind.WORDS, data=(text,))


NOTHING = words([])
BLANK = literal("")


def chars(points: Ranges) -> Term:
    return _intern(Kind.CHARS, data=points) if points else NOTHING


ANY_CHAR = chars(ranges.EVERY)
ANYTHING = _intern(Kind.REPEAT, (ANY_CHAR,), (0, math.inf))


def _flatten(kind: Kind, terms: Iterable[Term]) -> list[Term]:
    return [part for term in terms for part in (term.parts if term.kind is kind else (term,))]


def alternatives(term: Term) -> list[Term]:
    return _flatten(Kind.EITHER, [term])


def is_run(term: Term) -> bool:
    """Whether the term repeats one class of characters."""
    return term.kind is Kind.REPEAT and term.parts[0].kind is Kind.CHARS


def concat(*terms: Term) -> Term:
    parts: list[Term] = []
    for part in _flatten(Kind.CONCAT, terms):
        if part is NOTHING:
            return NOTHING
        while part is ANYTHING and parts and parts[-1].nullable:
            parts.pop()
        if part is not BLANK and not (parts and parts[-1] is ANYTHING and part.nullable):
            parts.append(part)
    if len(parts) < 2:
        return parts[0] if parts else BLANK
    return _intern(Kind.CONCAT, tuple(parts))


def repeat(term: Term, low: int = 0, high: float = math.inf) -> Term:
    if low > high:
        return NOTHING
    if high == 0 or term is BLANK:
        return BLANK
    if term is NOTHING:
        return NOTHING if low else BLANK
    if high == 1 and (low == 1 or term.nullable):
        return term
    if term.kind is Kind.REPEAT and term.data[0] <= 1:
        return repeat(term.parts[0], low * term.data[0], high * term.data[1])
    return _intern(Kind.REPEAT, (term,), (0 if term.nullable else low, high))


def optional(term: Term) -> Term:
    return repeat(term, 0, 1)


def either(*terms: Term) -> Term:
    parts = [part for part in dict.fromkeys(_flatten(Kind.EITHER, terms)) if part is not NOTHING]
    if ANYTHING in parts:
        return ANYTHING
    if len(listed := [part for part in parts if part.kind is Kind.WORDS]) > 1:
        parts = [part for part in parts if part.kind is not Kind.WORDS]
        parts.append(words(text for part in listed for text in part.data))
    if len(classes := [part for part in parts if part.kind is Kind.CHARS]) > 1:
        parts = [part for part in parts if part.kind is not Kind.CHARS]
        parts.append(chars(ranges.merge(span for part in classes for span in part.data)))
    if len(parts) < 2:
        return parts[0] if parts else NOTHING
    return _intern(Kind.EITHER, tuple(parts))


def both(*terms: Term) -> Term:
    parts = [part for part in dict.fromkeys(_flatten(Kind.BOTH, terms)) if part is not ANYTHING]
    if NOTHING in parts:
        return NOTHING
    if BLANK in parts:
        return BLANK if all(part.nullable for part in parts) else NOTHING
    excluded = [part.parts[0] for part in parts if part.kind is Kind.NOT]
    parts = _merge_runs([part for part in parts if part.kind is not Kind.NOT])
    if any(part in excluded for part in parts):
        return NOTHING
    if excluded:
        parts.append(negate(either(*excluded)))
    if len(parts) < 2:
        return parts[0] if parts else ANYTHING
    term = _intern(Kind.BOTH, tuple(parts))
    return NOTHING if NOTHING in parts or term.shortest > term.longest else term


def _merge_runs(parts: list[Term]) -> list[Term]:
    """Intersects the runs among the parts, and drops a limit on length that the other parts already keep."""
    runs, others = [part for part in parts if is_run(part)], [part for part in parts if not is_run(part)]
    if not runs:
        return others
    run = runs[0]
    for other in runs[1:]:
        points = chars(ranges.intersect(run.parts[0].data, other.parts[0].data))
        low, high = max(run.data[0], other.data[0]), min(run.data[1], other.data[1])
        run = repeat(points, low, high)
        if not is_run(run):
            return [*others, *runs[2:], run]
    if run.parts[0] is ANY_CHAR and any(run.shortest <= o.shortest and o.longest <= run.longest for o in others):
        return others
    return [*others, run]


def negate(term: Term) -> Term:
    if term.kind is Kind.NOT:
        return term.parts[0]
    if term is NOTHING:
        return ANYTHING
    if term is BLANK:
        return repeat(ANY_CHAR, 1)
    if term.kind is Kind.REPEAT and term.parts[0] is ANY_CHAR:
        low, high = term.data
        return either(repeat(ANY_CHAR, 0, low - 1), NOTHING if high == math.inf else repeat(ANY_CHAR, high + 1))
    return _intern(Kind.NOT, (term,))
