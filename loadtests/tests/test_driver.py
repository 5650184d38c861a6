"""The benchmarks judge answers by themselves."""

import json

from loadtests.driver import Outcome
from loadtests.workloads import Case, nested


def test_only_finished_valid_answers_count():
    case = nested(1)

    def fields_right(value, finish_reason="stop"):
        return sum(Outcome(case, json.dumps(value), finish_reason, 1, 0, 1).fields_right())

    other = next(method for method in ("card", "cash") if method != case.truth["payment_method"])
    assert fields_right(case.truth) == 8
    assert fields_right(case.truth | {"payment_method": other}) == 7
    assert fields_right(case.truth | {"payment_method": "gold bars"}) == 0
    assert fields_right(case.truth, "length") == 0


def test_only_calls_that_their_tools_accept_count():
    tool = {"function": {"name": "add", "parameters": {"properties": {"to": {"type": "integer"}}, "required": ["to"]}}}
    case = Case("", "Add two.", None, 20, tools=(tool,))

    def value(*calls, finish_reason="tool_calls"):
        return Outcome(case, "", finish_reason, 1, 0, 1, calls=calls).value()

    good = ("add", '{"to": 2}')
    assert value(good) == {"calls": [{"name": "add", "arguments": {"to": 2}}]}
    assert value(good, finish_reason="length") is None
    assert [value(good, bad) for bad in (("add", "{}"), ("add", '{"to": 2'), ("take", '{"to": 2}'))] == [None] * 3
