"""Unites alternatives that differ only in a count.

In `.{0,99}e.{0,99}` each `e` starts another counter. Kept apart, they would make a state for every set of places.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from strictserve_grammar.base import deadline
from strictserve_grammar.ir.scalars import terms
from strictserve_grammar.ir.scalars.terms import Kind, Term

Parts = tuple[Term, ...]


@lru_cache(maxsize=1 << 14)
def merged(term: Term) -> Term:
    """The same language."""
    if term.kind is Kind.BOTH:
        return terms.both(*map(merged, term.parts))
    options = list(_options((term,)))
    if len(options) == 1:
        return term
    alike: defaultdict[Parts, list[Parts]] = defaultdict(list)
    for parts in options:
        deadline.check()
        kept = alike[tuple(part.parts[0] if part.kind is Kind.REPEAT else part for part in parts)]
        for index, other in enumerate(kept):
            if united := _united(parts, other):
                kept[index] = united
                break
        else:
            kept.append(parts)
    return terms.either(*(terms.concat(*parts) for kept in alike.values() for parts in kept))


def _options(parts: Parts) -> Iterator[Parts]:
    head, rest = parts[0], parts[1:]
    if head.kind is Kind.CONCAT:
        yield from _options(head.parts + rest)
    elif head.kind is Kind.EITHER:
        for option in head.parts:
            yield from _options((option, *rest))
    else:
        yield parts


def _united(first: Parts, second: Parts) -> Parts | None:
    differing = [index for index, part in enumerate(first) if part is not second[index]]
    if len(differing) != 1:
        return None
    index = differing[0]
    one, other = first[index], second[index]
    if one.kind is not Kind.REPEAT or other.kind is not Kind.REPEAT or one.parts != other.parts:
        return None
    (low, high), (other_low, other_high) = sorted([one.data, other.data])
    if other_low > high + 1:
        return None
    return (*first[:index], terms.repeat(one.parts[0], low, max(high, other_high)), *first[index + 1 :])
