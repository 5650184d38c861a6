"""The ways in which the numbers of a span may be written.

Digits are bounded, so that a model cannot run on in one number. A numeral with a point or an exponent is read as a
float, so it must stay in the span after that rounding too.
"""

import math
import sys
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import islice

from strictserve_grammar.base.caches import MIB, byte_cache, flat_cache
from strictserve_grammar.ir.scalars import digits, ranges
from strictserve_grammar.ir.scalars.digits import ZERO
from strictserve_grammar.ir.scalars.errors import ScalarError
from strictserve_grammar.ir.scalars.terms import (
    NOTHING,
    Term,
    both,
    chars,
    concat,
    either,
    literal,
    negate,
    optional,
    repeat,
    words,
)

# A bound is a number and a nudge: (5, 1) lies just above 5, and (5, -1) just below. So bounds compare as tuples.
Bound = tuple[Fraction | float, int]
LOWEST: Bound = (-math.inf, 0)
HIGHEST: Bound = (math.inf, 0)
INTEGER_DIGITS = 308  # With more, an integer need not be finite where it is read as a float.
MULTIPLE_DIGITS = 20  # The automaton for multiples grows with each digit. So many hold any 64-bit integer.
WHOLE_DIGITS, PLACES = 20, 20  # Before and after a point. They hold whatever Python writes for a float.
FAITHFUL_DIGITS = 15  # So many digits come back unchanged from a float.
MAX_DIGITS = 120  # That a bound or a step may ask for
# Each digit of a bound nests the term a level deeper, so an upper bound is rounded down to so many. 2**256 has 78.
BOUND_DIGITS = 78
MAX_LISTED_MULTIPLES = 2000
MAX_REMAINDERS = 2000

# A mantissa's shift is the power of ten of its first digit: 0 in 4.7e-5, 1 in 47e-6, and -1 in 0.47e-4.
_SHIFTS = range(-6, 17)
# Up to this exponent no shift leaves the range of floats, so where there is no bound all shifts share one term.
_MAX_SHIFTED_EXPONENT = 280
_LEAST_EXPONENT = -324
# Python writes a float without an exponent between these powers of ten.
_POSITIONAL = range(-4, 16)

_MINUS, _E = literal("-"), chars(ranges.of_characters("eE"))
_LARGEST_FLOAT = Fraction(sys.float_info.max)
_LARGEST_POWER = Fraction(10**308)
_ZERO: Bound = (Fraction(0), 0)
_ABOVE_ZERO: Bound = (Fraction(0), 1)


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
    any_exponent: bool = False
    """Whether any mantissa may have an exponent, even under a bound or in an integer. That takes longer to compile."""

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


@byte_cache(4 * MIB)
def span_term(span: Span) -> Term:
    positive = _unsigned(span, max(span.low, _ZERO), span.high)
    mirrored_low, mirrored_high = (-span.high[0], -span.high[1]), (-span.low[0], -span.low[1])
    has_minus_zero = (span.any_exponent or not span.whole) and span.low[0] < 0 and Fraction(0) in span
    negative = _unsigned(span, _ZERO if has_minus_zero else max(mirrored_low, _ABOVE_ZERO), mirrored_high)
    return concat(optional(_MINUS), positive) if negative is positive else either(positive, concat(_MINUS, negative))


def _unsigned(span: Span, low: Bound, high: Bound) -> Term:
    if low > high:
        return NOTHING
    if low[0] >= 10**MAX_DIGITS or (span.step and span.step >= 10**MAX_DIGITS):
        raise ScalarError(f"a number cannot be asked to have more than {MAX_DIGITS} digits")
    first, is_integer = _least_integer(low), span.whole and span.step == 1
    is_stepped = bool(span.avoided_steps or (span.step and not is_integer))
    length = max(MULTIPLE_DIGITS, len(str(max(first, int(span.step or 0)))) + 1) if is_stepped else INTEGER_DIGITS
    last = -_least_integer(max((-high[0], -high[1]), (Fraction(1 - 10**length), 0)))
    least, most = _least_float(low), -_least_float((-high[0], -high[1]))
    if is_stepped:
        return _stepped(span, low, first, last, least, most)
    if 10**BOUND_DIGITS <= last < 10**length - 1:
        last = max(first, last - last % 10 ** (len(str(last)) - BOUND_DIGITS))
    integers = digits.integers(first, last)
    if is_integer:
        least = max(least, Fraction(max(first, 1)))
        return either(integers, _scientific(least, most, _SHIFTS, is_integer=True)) if span.any_exponent else integers
    fractional = digits.decimals(least, min(most, 10**WHOLE_DIGITS - Fraction(1, 10**PLACES)), PLACES)
    shifts = _SHIFTS if span.any_exponent or (low <= _ABOVE_ZERO and high == HIGHEST) else range(1)
    if not span.any_exponent:
        most = min(most, _LARGEST_POWER)  # The digits of the largest float would make every such term twice as large.
    return either(integers, fractional, _scientific(least, most, shifts, is_integer=False))


def _least_integer(low: Bound) -> int:
    """The least integer that meets the bound, whether that is read as a decimal or as the float nearest to it."""
    value, nudge = low
    value = Fraction(value)
    if 2**53 < abs(value) < _LARGEST_FLOAT and exact(float(value)) == value:
        value = max(value, Fraction(float(value)))
    return math.floor(value) + 1 if nudge else math.ceil(value)


def _least_float(low: Bound) -> Fraction:
    """A decimal from which on every decimal meets the bound, before rounding and after."""
    value, nudge = low
    if value <= -_LARGEST_FLOAT:
        return -_LARGEST_FLOAT
    value = Fraction(value)
    nearest = float(min(value, _LARGEST_FLOAT))
    if nudge or exact(nearest) < value or (abs(value) > 2**53 and nearest < value):
        nearest = math.nextafter(nearest, sys.float_info.max)
    return exact(nearest)


def _scientific(low: Fraction, high: Fraction, shifts: range, is_integer: bool) -> Term:
    """The numerals with an exponent. An integer's has no point and no minus, or `3.7` would be led on to `3.7e1`."""
    takes_zero = low == 0 and len(shifts) > 1
    low, high = max(low, Fraction(10) ** _LEAST_EXPONENT), min(high, exact(sys.float_info.max))
    if low > high:
        return NOTHING
    # A decade is the numbers from one power of ten to the next. The span holds all of those between these two.
    first, last = ((Decimal(bound.numerator) / bound.denominator).adjusted() for bound in (low, high))
    first_full = first + (low > Fraction(10) ** first)
    partial = sorted({first, last} - {first_full} | {last})
    if len(shifts) == 1:  # Then a decade that the span holds only a part of is written just as Python writes it.
        partial = [decade for decade in partial if decade not in _POSITIONAL]

    def mantissas(least: Fraction, most: Fraction, last_shift: int) -> Term:
        most = min(most, Fraction(10) ** (last_shift + 1) - Fraction(1, 10**PLACES))
        whole = digits.integers(math.ceil(least), math.floor(most))
        return whole if is_integer else either(whole, digits.decimals(least, most, PLACES))

    options, shifts_by_exponents = [], defaultdict(list)
    for shift in (shift for shift in shifts if shift >= 0 or not is_integer):
        highest = _MAX_SHIFTED_EXPONENT if shift else -_LEAST_EXPONENT
        # Where no further digit may come, `e0` would only keep the text after an integer from being forced.
        lowest = int(shift + 1 >= last) if is_integer else -highest
        shifts_by_exponents[max(first_full - shift, lowest), min(last - 1 - shift, highest)].append(shift)
        for exponent in (decade - shift for decade in partial if lowest <= decade - shift <= highest):
            scale = Fraction(10) ** exponent
            part = mantissas(max(low / scale, Fraction(10) ** shift), high / scale, shift)
            options.append(concat(part, _exponents(exponent, exponent)))
    for (lowest, highest), alike in shifts_by_exponents.items():
        if lowest <= highest:
            least = Fraction(0) if takes_zero and alike[0] == shifts[0] else Fraction(10) ** alike[0]
            options.append(concat(mantissas(least, _LARGEST_FLOAT, alike[-1]), _exponents(lowest, highest)))
    return either(*options)


@flat_cache(MIB)
def _exponents(first: int, last: int) -> Term:
    def padded(low: int, high: int) -> Term:
        return concat(repeat(ZERO, 0, 2), digits.integers(low, high))

    if first == -last < 0:
        return concat(_E, optional(words("+-")), padded(0, last))
    downward = concat(_MINUS, padded(max(-last, 0), -first)) if first < 0 else NOTHING
    return concat(_E, either(concat(optional(literal("+")), padded(max(first, 0), last)), downward))


def _stepped(span: Span, low: Bound, first: int, last: int, least: Fraction, most: Fraction) -> Term:
    """Divisibility survives rounding only if a float keeps every digit."""
    steps = sorted(span.avoided_steps) + ([span.step] if span.step else [])
    if any(step.denominator > 1 or not span.whole for step in steps if step != 1):
        last = min(last, max(10**FAITHFUL_DIGITS - 1, 10 * first))
    options = [digits.integers(first, last)]
    if span.step and not span.whole:
        places = max(digits.places_of(span.step), 1)
        options.append(digits.decimals(least, min(most, _largest_faithful(places)), places))
    elif not span.whole:
        for places in range(1, FAITHFUL_DIGITS):
            start = max(
                least, Fraction(10 ** (FAITHFUL_DIGITS - places - 1)) if places < FAITHFUL_DIGITS - 1 else least
            )
            options.append(digits.decimals(start, min(most, _largest_faithful(places)), places))
    length = len(str(max(last, 0)))
    if span.avoided_steps and math.prod(map(digits.remainders, steps)) > MAX_REMAINDERS:
        raise ScalarError("the multiples that are asked for and excluded need too large an automaton together")
    conditions = [either(*options)]
    for step in steps:
        if (multiples := digits.multiples(step, length)) is None:
            return _listed_multiples(span, low, max(most, Fraction(last)), step)
        conditions.append(negate(multiples) if step in span.avoided_steps else multiples)
    return both(*conditions)


def _largest_faithful(places: int) -> Fraction:
    return Fraction(10**FAITHFUL_DIGITS - 1, 10**places)


def _listed_multiples(span: Span, low: Bound, high: Fraction, step: Fraction) -> Term:
    """The smallest multiples, for a step whose automaton would be too large."""
    if span.step is None:
        raise ScalarError(f"the multiples of {float(step):g} cannot be excluded: it has too large a prime factor")
    start, end = math.ceil(low[0] / span.step), math.floor(high / span.step)
    values = (count * span.step for count in islice(range(start, end + 1), MAX_LISTED_MULTIPLES))
    kept = [value for value in values if (value, 0) >= low and all(value % other for other in span.avoided_steps)]
    whole = [str(value) for value in kept if value.denominator == 1]
    return words(whole + [repr(float(v)) for v in kept if v.denominator > 1 and exact(float(v)) == v])
