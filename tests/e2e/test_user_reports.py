"""Requests written after faults that users of other servers have reported."""

import json
from pathlib import Path

import pytest

from tests.support.calls import all_at_once, calls, choices, document, refusal

LINES = Path(__file__).with_name("user_reports.jsonl").read_text(encoding="utf-8").splitlines()
CASES = {case["id"]: case for case in map(json.loads, LINES)}


@pytest.fixture(scope="module")
def responses(server):
    """All at once, so that the bad requests are batched with the good ones."""
    return all_at_once(server, {name: case["request"] for name, case in CASES.items()})


@pytest.mark.parametrize("name", CASES)
def test_the_report_gives_its_expected_result(responses, name):
    case, request = CASES[name], CASES[name]["request"]
    if case["expect"] == "refused":
        assert refusal(responses[name])["code"] == ("invalid_value" if "tools" in request else "invalid_schema")
        return
    stated = request.get("response_format", {})
    schema = request.get("guided_json") or stated.get("json_schema", stated).get("schema")
    tools = {tool["function"]["name"]: tool["function"]["parameters"] for tool in request.get("tools", ())}
    answered = choices(responses[name])
    assert len(answered) == request.get("n", 1)
    for choice in answered:
        if schema is None or choice["message"].get("tool_calls"):
            calls(choice, **tools)
        else:
            document(choice, schema)
            assert case.get("contains", "") in choice["message"]["content"]
