"""Terms for unsigned decimal numerals: those in a range, and those that a number divides."""

import math
from fractions import Fraction
from functools import cache

from strictserve_grammar.base.caches import MIB, flat_cache
from strictserve_grammar.ir.scalars import ranges
from strictserve_grammar.ir.scalars.terms import (
    BLANK,
    NOTHING,
    Term,
    both,
    chars,
    concat,
    either,
    literal,
    optional,
    repeat,
)

MAX_PRIME_POWER = 256


def digit(low: int, high: int) -> Term:
    return chars(((48 + low, 48 + high),)) if low <= high else NOTHING


DIGIT, ZERO, POINT = digit(0, 9), digit(0, 0), literal(".")


def _between(low: str, high: str, required: int) -> Term:
    """The digit strings from `low` to `high`, which are equally long. Past `required` digits, zeros may be left off."""
    if not low.strip("0") and not high.strip("9"):
        return repeat(DIGIT, max(required, 0), len(low))
    if not high.strip("0"):
        return repeat(ZERO, max(required, 0), len(low))
    first, last, rest = int(low[0]), int(high[0]), len(low) - 1
    if first == last:
        term = concat(digit(first, first), _between(low[1:], high[1:], required - 1))
    else:
        cut_below, cut_above = bool(low[1:].strip("0")), bool(high[1:].strip("9"))
        term = either(
            concat(digit(first, first), _between(low[1:], "9" * rest, required - 1)) if cut_below else NOTHING,
            concat(digit(first + cut_below, last - cut_above), repeat(DIGIT, max(required - 1, 0), rest)),
            concat(digit(last, last), _between("0" * rest, high[1:], required - 1)) if cut_above else NOTHING,
        )
    return optional(term) if required <= 0 and not low.strip("0") else term


@flat_cache(MIB)
def integers(low: int, high: int) -> Term:
    if low > high:
        return NOTHING
    if low == 0 and high > 9:
        return either(ZERO, integers(1, high))
    short, long = len(str(low)), len(str(high))
    if short == long:
        return _between(str(low), str(high), short)
    first_full, last_full = short + (low != 10 ** (short - 1)), long - (high != 10**long - 1)
    return either(
        integers(low, 10**short - 1) if first_full > short else NOTHING,
        concat(digit(1, 9), repeat(DIGIT, first_full - 1, last_full - 1)),
        integers(10 ** (long - 1), high) if last_full < long else NOTHING,
    )


def decimals(low: Fraction, high: Fraction, places: int) -> Term:
    """The numerals with a point and at most `places` digits after it."""
    unit = 10**places
    first, first_part = divmod(math.ceil(low * unit), unit)
    last, last_part = divmod(math.floor(high * unit), unit)
    if (first, first_part) > (last, last_part):
        return NOTHING

    def numerals(start: int, end: int, least: int, most: int) -> Term:
        return concat(integers(start, end), POINT, _between(f"{least:0{places}}", f"{most:0{places}}", 1))

    if first == last:
        return numerals(first, first, first_part, last_part)
    cut_below, cut_above = first_part > 0, last_part < unit - 1
    return either(
        numerals(first, first, first_part, unit - 1) if cut_below else NOTHING,
        numerals(first + cut_below, last - cut_above, 0, unit - 1),
        numerals(last, last, 0, last_part) if cut_above else NOTHING,
    )


def places_of(step: Fraction) -> int:
    places = 0
    while 10**places % step.denominator:
        places += 1
    return places


def remainders(step: Fraction) -> int:
    """How many remainders an automaton for the multiples must tell apart, however many digits it has read."""
    return step.numerator // math.gcd(step.numerator, 10 ** step.numerator.bit_length())


@flat_cache(MIB)
def multiples(step: Fraction, length: int) -> Term | None:
    """Among numerals with at most `length` digits before the point, the multiples. None if that takes too much."""
    places = places_of(step)
    modulus, zeros = int(step * 10**places), 0
    while modulus % 10 == 0:
        modulus, zeros = modulus // 10, zeros + 1
    terms = []
    for prime in range(2, MAX_PRIME_POWER):
        power = 1
        while modulus % prime == 0:
            modulus, power = modulus // prime, power * prime
        if power > MAX_PRIME_POWER:
            return None
        if power > 1:
            terms.append(_divisible(power, length - zeros, places))
    if modulus > 1:
        return None
    term = both(*terms) if terms else concat(repeat(DIGIT, 1), _fraction(1, 0, places))
    if places:
        return term
    if zeros:
        term = either(ZERO, concat(term, repeat(ZERO, zeros, zeros)))
    return concat(term, optional(concat(POINT, repeat(ZERO, 1))))


def _branch(followers: list[Term]) -> Term:
    """One digit, and then the follower at its index."""
    digits: dict[Term, str] = {}
    for value, follower in enumerate(followers):
        digits[follower] = digits.get(follower, "") + str(value)
    return either(*(concat(chars(ranges.of_characters(text)), follower) for follower, text in digits.items()))


def _fraction(modulus: int, remainder: int, places: int) -> Term:
    """What may follow the whole part, if that leaves this remainder. With no places, the caller adds the zeros."""

    @cache
    def after(remainder: int, left: int) -> Term:
        if left == 0:
            return repeat(ZERO) if remainder == 0 else NOTHING
        term = _branch([after((remainder * 10 + value) % modulus, left - 1) for value in range(10)])
        return optional(term) if remainder * 10**left % modulus == 0 else term

    if places == 0:
        return BLANK if remainder == 0 else NOTHING
    term = concat(POINT, after(remainder, places))
    return optional(term) if remainder * 10**places % modulus == 0 else term


def _divisible(modulus: int, length: int, places: int) -> Term:
    # A terminal cannot refer to itself, so the automaton over remainders is unrolled once for each digit.
    if places == 0 and modulus in (2, 5):
        return concat(repeat(DIGIT), chars(ranges.of_characters(map(str, range(0, 10, modulus)))))
    endings = [_fraction(modulus, remainder, places) for remainder in range(modulus)]
    layer = endings
    for _ in range(length):
        layer = [
            either(ending, _branch([layer[(remainder * 10 + value) % modulus] for value in range(10)]))
            for remainder, ending in enumerate(endings)
        ]
    return layer[0]
