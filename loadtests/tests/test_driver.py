"""The benchmarks judge answers by themselves."""

import json

from loadtests.driver import Outcome
from loadtests.workloads import nested


def test_only_finished_valid_answers_count():
    case = nested(1)

    def fields_right(value, finish_reason="stop"):
        return sum(Outcome(case, json.dumps(value), finish_reason, 1, 0, 1).fields_right())

    other = next(method for method in ("card", "cash") if method != case.truth["payment_method"])
    assert fields_right(case.truth) == 8
    assert fields_right(case.truth | {"payment_method": other}) == 7
    assert fields_right(case.truth | {"payment_method": "gold bars"}) == 0
    assert fields_right(case.truth, "length") == 0
