"""An interval of numbers with conditions on divisibility, in exact arithmetic."""

import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

from strictserve_grammar.ir.scalars.errors import ScalarError

# A bound is a number and a nudge: (5, 1) lies just above 5, and (5, -1) just below. So bounds compare as tuples.
Bound = tuple[Fraction | float, int]
LOWEST: Bound = (-math.inf, 0)
HIGHEST: Bound = (math.inf, 0)


def exact(number: float) -> Fraction:
    """The decimal that was written, rather than the float nearest to it."""
    if isinstance(number, int):
        return Fraction(number)
    if not math.isfinite(number):
        raise ScalarError(f"{number} is not a JSON number")
    return Fraction(repr(number))


def common_multiple(first: Fraction, second: Fraction) -> Fraction:
    return Fraction(math.lcm(first.numerator, second.numerator), math.gcd(first.denominator, second.denominator))


@dataclass(frozen=True)
class Span:
    low: Bound = LOWEST
    high: Bound = HIGHEST
    step: Fraction | None = None
    avoided_steps: frozenset[Fraction] = frozenset()
    # Integers are written without a point, since draft 4 holds that 5.0 is none.
    whole: bool = False

    def __contains__(self, value: Fraction) -> bool:
        return (
            self.low <= (value, 0) <= self.high
            and (self.step is None or value % self.step == 0)
            and all(value % step for step in self.avoided_steps)
        )

    def candidates(self, limit: int) -> list[Fraction] | None:
        """The members, or None if there are more than `limit`."""
        low, high = self.low[0], self.high[0]
        if low == high:
            return [Fraction(low)] if Fraction(low) in self else []
        if self.step is None or self.low == LOWEST or self.high == HIGHEST:
            return None
        multiples = (count * self.step for count in range(math.ceil(low / self.step), math.floor(high / self.step) + 1))
        found = list(islice((value for value in multiples if value in self), limit + 1))
        return found if len(found) <= limit else None

    def intersect(self, other: "Span") -> "Span | None":
        low, high = max(self.low, other.low), min(self.high, other.high)
        step = common_multiple(self.step, other.step) if self.step and other.step else self.step or other.step
        avoided = self.avoided_steps | other.avoided_steps
        if low > high or (step and any(step % unwanted == 0 for unwanted in avoided)):
            return None
        return Span(low, high, step, avoided, self.whole or other.whole)

    def complement(self) -> list["Span"]:
        spans = [Span(step=step, whole=step == 1) for step in sorted(self.avoided_steps)]
        if self.low != LOWEST:
            spans.append(Span(high=(self.low[0], self.low[1] - 1)))
        if self.high != HIGHEST:
            spans.append(Span(low=(self.high[0], self.high[1] + 1)))
        if self.step:
            spans.append(Span(avoided_steps=frozenset([self.step])))
        return spans
