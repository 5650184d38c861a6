"""Sets of strings."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from strictserve_grammar.ir.scalars import derivatives, lowering
from strictserve_grammar.ir.scalars.errors import ScalarError
from strictserve_grammar.ir.scalars.formats import format_terms
from strictserve_grammar.ir.scalars.patterns import search_terms
from strictserve_grammar.ir.scalars.syntax import MAX_COUNT
from strictserve_grammar.ir.scalars.terms import (
    ANY_CHAR,
    ANYTHING,
    NOTHING,
    Kind,
    Term,
    both,
    either,
    negate,
    repeat,
    words,
)

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class StringSet:
    """`inner` holds the strings that may be written, and `outer` all that some validator might accept.

    They differ where a format is narrowed or regex dialects disagree. A complement swaps them, so it never widens.

    `unsourced` is set where `x-verbatim` applies. A member of `inner` that it lacks must also be a part of a source.
    """

    inner: Term
    outer: Term
    unsourced: Term | None = None

    @classmethod
    def verbatim(cls) -> "StringSet":
        return cls(ANYTHING, ANYTHING, NOTHING)

    @property
    def free(self) -> Term:
        """The strings that may be written whatever the sources are."""
        return self.inner if self.unsourced is None else self.unsourced

    @classmethod
    def anything(cls) -> "StringSet":
        return cls(ANYTHING, ANYTHING)

    @classmethod
    def from_pattern(cls, pattern: str) -> "StringSet":
        return cls(*search_terms(pattern))

    @classmethod
    def from_format(cls, name: str) -> "StringSet | None":
        terms = format_terms(name)
        return cls(*terms) if terms else None

    @classmethod
    def of_length(cls, min: int = 0, max: int | None = None) -> "StringSet":
        if min > MAX_COUNT:
            raise ScalarError(f"a string cannot be asked to have more than {MAX_COUNT:,} characters")
        term = repeat(ANY_CHAR, min, math.inf if max is None else max)
        return cls(term, term)

    @classmethod
    def of_values(cls, values: Iterable[str]) -> "StringSet":
        term = words(value for value in values if value.isascii() or not _SURROGATE.search(value))
        return cls(term, term)

    def __and__(self, other: "StringSet") -> "StringSet":
        return self._combined(other, _intersect)

    def __or__(self, other: "StringSet") -> "StringSet":
        return self._combined(other, either)

    def __invert__(self) -> "StringSet":
        return StringSet(negate(self.outer), negate(self.free))

    def _combined(self, other: "StringSet", combine: Callable[[Term, Term], Term]) -> "StringSet":
        inner = combine(self.inner, other.inner)
        free = inner if self.unsourced is None and other.unsourced is None else combine(self.free, other.free)
        return StringSet(inner, combine(self.outer, other.outer), None if free is inner else free)

    def __contains__(self, value: str) -> bool:
        return not _SURROGATE.search(value) and derivatives.matches(self.inner, value)

    def is_empty(self) -> bool:
        """Whether nothing can be written. The complement of such a set need not be everything."""
        return derivatives.is_empty(self.inner)

    def values(self, limit: int) -> tuple[str, ...] | None:
        """The members, if there are at most `limit`."""
        if self.inner.kind is Kind.WORDS:
            return self.inner.data if len(self.inner.data) <= limit else None
        if self.inner.plain and self.inner.longest == math.inf:
            return None
        found = tuple(islice(derivatives.members(self.inner), limit + 1))
        return found if len(found) <= limit else None

    def lark(self, name: str, any_string: str | None = None) -> str:
        """Lark that defines the terminal `name` as the JSON text of a member, and helpers `name_0`, `name_1`...

        `any_string` names a terminal that the grammar already has for `anything()`. Using it saves compile time.
        """
        return lowering.to_lark(self.inner, name, '"', any_string)


def _intersect(first: Term, second: Term) -> Term:
    if first is ANYTHING or first is second:
        return second
    if second is ANYTHING:
        return first
    for listed, other in ((first, second), (second, first)):
        if listed.kind is Kind.WORDS and (other.kind is not Kind.WORDS or len(listed.data) <= len(other.data)):
            return words(text for text in listed.data if derivatives.matches(other, text))
    return both(first, second)
