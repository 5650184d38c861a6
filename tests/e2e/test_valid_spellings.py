"""What the model writes validly reaches the caller as it meant it, and is not reported as overruled."""

import pytest

from tests.e2e.test_overruled import copied, report
from tests.support.calls import all_at_once, choices, closed

STRING = {"type": "string"}
PLACES = [("Oslo", "Norway"), ("Lima", "Peru"), ("Paris", "France")]
CASES = {
    "an exponent in a number": (report("two-digit-mantissa"), '{"farads": 47e-6}'),
    "an exponent in an integer": (report("exponent-integer"), '{"steps": 5000000}'),
    "a long integer": (report("23-digit-integer"), '{"wei": 16180339887498948482045}'),
    "an indented list": (report("indented-list-of-any-type"), '{"pack": ["rice", "oil", "beans"]}'),
    "a comma before a key that may not come": (
        copied(closed(city=STRING), *(f'{{"city": "{city}", "country": "{country}"}}' for city, country in PLACES)),
        '{"city": "Paris"}',
    ),
}


@pytest.fixture(scope="module")
def responses(server):
    return all_at_once(server, {name: body for name, (body, _) in CASES.items()})


@pytest.mark.parametrize("name", CASES)
def test_the_reply_has_what_the_model_meant(responses, name):
    (choice,) = choices(responses[name])
    assert (choice["message"]["content"], choice["finish_reason"]) == (CASES[name][1], "stop")
    assert "overruled" not in choice
