"""Requests written after faults that users of other servers have reported."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.server.calls import CHAT, answer, document, refusal

LINES = Path(__file__).with_name("user_reports.jsonl").read_text(encoding="utf-8").splitlines()
CASES = {case["id"]: case for case in map(json.loads, LINES)}


@pytest.fixture(scope="module")
def responses(server):
    """All at once, so that the bad requests are batched with the good ones."""

    def send(case):
        return httpx.post(server.url + CHAT, json=case["request"], timeout=600)

    with ThreadPoolExecutor(len(CASES)) as threads:
        return dict(zip(CASES, threads.map(send, CASES.values()), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_the_report_gives_its_expected_result(responses, name):
    case, request = CASES[name], CASES[name]["request"]
    if case["expect"] == "refused":
        assert refusal(responses[name])["code"] == "invalid_schema"
        return
    stated = request.get("response_format", {})
    schema = request.get("guided_json") or stated.get("json_schema", stated)["schema"]
    choices = answer(responses[name])["choices"]
    assert len(choices) == request.get("n", 1)
    for choice in choices:
        document(choice, schema)
        assert case.get("contains", "") in choice["message"]["content"]
