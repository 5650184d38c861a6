"""How the gold benchmark judges a tool call."""

import json

import pytest

from loadtests.gold.tools import is_right

GOLD = [
    {"name": "weather", "arguments": {"city": ["New York", "NYC"], "days": [1, ""]}},
    {"name": "alarm", "arguments": {"at": [{"hour": [7]}], "days": [["Mon", "Tue"]]}},
]
ALARM = ("alarm", {"at": {"hour": 7.0}, "days": ["mon", "tue"]})


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([ALARM, ("weather", {"city": "new-york"})], True),
        ([("weather", {"city": "NYC", "days": 1}), ALARM], True),
        ([("weather", {"city": "NYC", "days": True}), ALARM], False),
        ([("weather", {"city": "NYC", "unit": "C"}), ALARM], False),
        ([("weather", {"days": 1}), ALARM], False),
        ([ALARM, ALARM], False),
        ([ALARM], False),
    ],
)
def test_calls_are_right_in_any_order_with_any_allowed_value(calls, expected):
    answer = {"calls": [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]}
    assert is_right({"gold": GOLD}, answer) == expected
