"""Requests written after what real clients send."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import jsonschema
import pytest
from openai.types.responses import Response

from tests.support.calls import CHAT, RESPONSES, calls, choices, document, refusal
from tests.support.servers import TLS

LINES = Path(__file__).with_name("client_reports.jsonl").read_text(encoding="utf-8").splitlines()
CASES = {case["id"]: case for case in map(json.loads, LINES)}
IGNORED = {"codex-client-metadata": "client_metadata", "codex-web-search-tool": "web_search"}


@pytest.fixture(scope="module")
def responses(server):
    def post(case):
        # As ASCII, which is how half of a surrogate pair can be sent.
        url, body = server.url + case.get("path", CHAT), json.dumps(case["request"])
        return httpx.post(url, content=body, timeout=600, verify=TLS)

    with ThreadPoolExecutor(len(CASES)) as threads:
        return dict(zip(CASES, threads.map(post, CASES.values()), strict=True))


def schemas_of(tools):
    functions = [each.get("function", each) for tool in tools for each in tool.get("tools", [tool])]
    return {function["name"]: function["parameters"] for function in functions if "name" in function}


@pytest.mark.parametrize("name", CASES)
def test_the_report_gives_its_expected_result(responses, name):
    case, request, response = CASES[name], CASES[name]["request"], responses[name]
    if case["expect"] == "refused":
        assert "response_format" in refusal(response)["message"]
        return
    assert response.status_code == 200, response.text
    assert response.headers.get("x-strictserve-ignored") == IGNORED.get(name)
    assert case.get("reply_has", "") in response.text
    schemas = schemas_of(request.get("tools", ())) | case.get("means", {})
    if case.get("path") == RESPONSES:
        last = json.loads(response.text.rpartition("data: ")[2])["response"] if "stream" in request else response.json()
        reply = Response.model_validate(last)
        if request["tool_choice"] == "required":
            (call,) = reply.output
            assert (reply.status, call.namespace) == ("completed", "house" if "namespace" in name else None)
            jsonschema.validate(json.loads(call.arguments), schemas[call.name])
    elif "tools" in request:
        calls(*choices(response), **schemas)
    elif "response_format" in request:
        document(*choices(response), request["response_format"]["json_schema"]["schema"])
