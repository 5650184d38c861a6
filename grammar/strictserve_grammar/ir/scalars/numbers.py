"""Sets of numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from strictserve_grammar.ir.scalars import derivatives, lowering
from strictserve_grammar.ir.scalars.errors import ScalarError
from strictserve_grammar.ir.scalars.numerals import HIGHEST, LOWEST, MAX_DIGITS, Span, exact, span_term
from strictserve_grammar.ir.scalars.terms import Term, either, words

MAX_SPANS = 2000


@dataclass(frozen=True)
class NumberSet:
    """A union of spans and listed values. The set is exact: only the ways to write its members are narrowed."""

    spans: tuple[Span, ...] = ()
    listed: tuple[float, ...] = ()

    @classmethod
    def anything(cls) -> "NumberSet":
        return cls((Span(),))

    @classmethod
    def integers(cls) -> "NumberSet":
        return cls((Span(step=Fraction(1), whole=True),))

    @classmethod
    def at_least(cls, bound: float, exclusive: bool = False) -> "NumberSet":
        return cls((Span(low=(exact(bound), int(exclusive))),))

    @classmethod
    def at_most(cls, bound: float, exclusive: bool = False) -> "NumberSet":
        return cls((Span(high=(exact(bound), -int(exclusive))),))

    @classmethod
    def multiple_of(cls, step: float) -> "NumberSet":
        if not exact(step) >= Fraction(1, 10**MAX_DIGITS):
            raise ScalarError(f"a step must be above zero (at least 1e-{MAX_DIGITS}), not {step}")
        return cls((Span(step=exact(step)),))

    @classmethod
    def of_values(cls, values: Iterable[float]) -> "NumberSet":
        return cls(listed=tuple(sorted({_simplest(value) for value in values})))

    def __and__(self, other: "NumberSet") -> "NumberSet":
        if len(self.spans) * len(other.spans) > MAX_SPANS**2 // 100:
            raise ScalarError("the conditions on this number split it into too many ranges")
        common = (first.intersect(second) for first in self.spans for second in other.spans)
        listed = {value for value in self.listed if value in other} | {value for value in other.listed if value in self}
        return NumberSet(tuple(dict.fromkeys(span for span in common if span)), tuple(sorted(listed)))

    def __or__(self, other: "NumberSet") -> "NumberSet":
        return NumberSet(tuple(dict.fromkeys(self.spans + other.spans)), tuple(sorted({*self.listed, *other.listed})))

    def __invert__(self) -> "NumberSet":
        if len(self.listed) > MAX_SPANS:
            raise ScalarError(f"at most {MAX_SPANS:,} numbers can be excluded one by one")
        lows = [LOWEST, *((exact(value), 1) for value in self.listed)]
        highs = [*((exact(value), -1) for value in self.listed), HIGHEST]
        rest = NumberSet(tuple(map(Span, lows, highs)))
        for span in self.spans:
            rest &= NumberSet(tuple(span.complement()))
        return rest

    def __contains__(self, value: float) -> bool:
        return value in self._lookup or any(exact(value) in span for span in self.spans)

    @cached_property
    def _lookup(self) -> frozenset[float]:
        return frozenset(self.listed)

    def with_any_exponent(self, in_integers: bool) -> "NumberSet":
        """The same set, with more numerals. Set operations may drop them again, so this comes last."""
        spans = (replace(span, any_exponent=in_integers or not span.whole) for span in self.spans)
        return NumberSet(tuple(spans), self.listed)

    @property
    def term(self) -> Term:
        """The numerals that may be written."""
        if len(self.spans) == 1 and not self.listed:
            return span_term(self.spans[0])
        return either(words(map(repr, self.listed)), *map(span_term, self.spans))

    def is_empty(self) -> bool:
        """Whether nothing can be written."""
        return not self.listed and all(derivatives.is_empty(span_term(span)) for span in self.spans)

    def values(self, limit: int) -> tuple[float, ...] | None:
        """The members, if there are at most `limit`."""
        found = set(self.listed)
        for span in self.spans:
            if (candidates := span.candidates(limit)) is None:
                return None
            found.update(int(value) if value.denominator == 1 else float(value) for value in candidates)
        return tuple(sorted(found)) if len(found) <= limit else None

    def lark(self, name: str) -> str:
        """Lark that defines the terminal `name` as the JSON text of a member, and helpers `name_0`, `name_1`..."""
        return lowering.to_lark(self.term, name, quote="")


def _simplest(value: float) -> float:
    """A listed number has one spelling, so that it can be forced. 5.0 is written 5, which every validator takes."""
    return int(value) if exact(value).denominator == 1 and abs(value) < 1e16 else value
