import json
import pickle
from fractions import Fraction
from random import Random

import pytest

from strictserve_grammar.ir.scalars import NumberSet, ScalarError
from tests.grammar.ir.engine import Terminal

BOUNDS = [0, 1, -1, 0.1, 0.5, -2.75, 9, 10, 99.99, 100, 255, 1e-7, 2.5e-6, -1e-30, 2**63 - 1, 1e22, 1e23, 1.5e300]
STEPS = [1, 2, 3, 5, 7, 10, 24, 1000, 0.01, 0.25, 2.5, 0.3, 86400, 4096]


def decimal(number):
    return Fraction(repr(number))


def random_condition(random):
    bound, step, strict = random.choice(BOUNDS), random.choice(STEPS), random.random() < 0.5
    listed = random.sample(BOUNDS, 3)
    options = [
        (NumberSet.at_least(bound, strict), lambda x: x > bound if strict else x >= bound),
        (NumberSet.at_most(bound, strict), lambda x: x < bound if strict else x <= bound),
    ] * 3 + [
        (NumberSet.multiple_of(step), lambda x: decimal(x) % decimal(step) == 0),
        (NumberSet.integers(), lambda x: x == int(x)),
        (NumberSet.of_values(listed), lambda x: x in listed),
    ]
    values, holds = random.choice(options)
    return (~values, lambda x: not holds(x)) if random.random() < 0.25 else (values, holds)


@pytest.mark.parametrize("seed", range(80))
def test_what_is_written_meets_every_condition(seed):
    random = Random(seed)
    conditions = [random_condition(random) for _ in range(random.randint(1, 3))]
    values = NumberSet.anything()
    for condition, _ in conditions:
        values &= condition
    values = values.with_any_exponent(in_integers=True) if seed % 2 else values
    try:
        terminal = Terminal(values)
    except ScalarError as error:
        assert "digits" in str(error) or "excluded" in str(error)
        return
    for number in [*range(-3, 13), 0.1, 0.25, 0.75, -2.75, 7.5, 99.99, 100, 255, 1000]:
        assert terminal.takes(number) == (number in values) == all(holds(number) for _, holds in conditions), number
    if not values.is_empty():
        near = [
            f"{bound}{tail}" for bound in BOUNDS for tail in ("", ".0", "0000000000000000001", ".00000000000000001")
        ]
        for text in terminal.samples(random, 15) + list(filter(terminal.takes_text, [*near, "0." + "9" * 18])):
            assert all(holds(json.loads(text)) for _, holds in conditions), text


def test_what_python_writes_passes():
    terminal, random = Terminal(NumberSet.anything()), Random(0)
    floats = [random.uniform(-10, 10) * 10.0 ** random.randint(-30, 30) for _ in range(500)]
    for number in [0, 0.0, 5.0, 1e-07, -0.0, 1e16, 1e299, 2**64 - 1, -(2**63), *floats]:
        assert terminal.takes(number), number
    unit = Terminal(NumberSet.at_least(0, exclusive=True) & NumberSet.at_most(2.5e-6))
    assert unit.takes(1.256e-06) and unit.takes(1e-200) and not unit.takes(2.6e-06)


def test_digits_are_bounded():
    terminal = Terminal(NumberSet.anything())
    for text in ["3" * 309, "0." + "0" * 21, "1e999", "01", "1.", "-"]:
        assert not terminal.takes_text(text)


def test_multiples_are_exact_decimals():
    cents = Terminal(NumberSet.multiple_of(0.01))
    assert cents.takes(19.99) and cents.takes(0.07) and cents.takes(5.0) and not cents.takes(0.075)


def test_an_integer_has_no_point_even_after_two_complements():
    for values in (NumberSet.integers(), ~~NumberSet.integers(), NumberSet.of_values([5.0])):
        assert Terminal(values).takes(5) and not Terminal(values).takes(5.0)


def test_emptiness_and_values():
    between = NumberSet.at_least(1, exclusive=True) & NumberSet.at_most(2, exclusive=True)
    assert (between & NumberSet.integers()).is_empty()
    assert (between & NumberSet.multiple_of(0.25)).values(3) == (1.25, 1.5, 1.75)
    assert between.values(1000) is None
    assert pickle.loads(pickle.dumps(between)) == between


@pytest.mark.parametrize("step", [0, -1, float("nan")])
def test_a_bad_step_is_refused(step):
    with pytest.raises(ScalarError):
        NumberSet.multiple_of(step)


def test_a_step_with_a_large_prime_factor_gets_its_smallest_multiples():
    terminal = Terminal(NumberSet.multiple_of(1009))
    assert terminal.takes(1009 * 1999) and terminal.takes(-1009) and not terminal.takes(1010)
