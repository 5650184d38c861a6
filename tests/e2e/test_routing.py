"""The real vllm-router, and the shipped HAProxy configuration, in front of the real server."""

import json

import httpx
import pytest

from tests.deploy.programs import require
from tests.support.calls import CHAT, answer, closed, events, refusal, wait_for
from tests.support.models import MODEL
from tests.support.servers import balance, route

MESSAGES = [{"role": "user", "content": "Tom is a cat who is 3 years old."}]
PET = closed(kind={"enum": ["cat", "dog"]})
ASKED = {"messages": MESSAGES, "temperature": 0, "max_tokens": 40}
SCHEMA_FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"name": "pet", "schema": PET}}}
TEMPLATE = {"structured_outputs": {"template": {"text": "A {kind}.", "slots": {"kind": {"choice": ["cat"]}}}}}
HUGE = 12345678901234567890123


@pytest.fixture(scope="module")
def router(server, tmp_path_factory):
    with route([httpx.URL(server.url).port], tmp_path_factory.mktemp("router") / "log") as router:
        router.wait_until_up()
        yield router


@pytest.fixture(scope="module")
def front(server, router, tmp_path_factory):
    require("haproxy")
    with (
        balance([httpx.URL(server.url).port] * 2, tmp_path_factory.mktemp("haproxy") / "log", router) as balancer,
        httpx.Client(base_url=balancer.url, timeout=300) as client,
    ):
        balancer.wait_until_up()
        yield client


def content_of(response):
    return answer(response)["choices"][0]["message"]["content"]


def renders(server):
    lines = httpx.get(f"{server.url}/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if "requests_total" in line and "/render" in line)


def test_a_rendered_request_has_the_tokens_that_the_model_is_given(http):
    rendered = http.post(f"{CHAT}/render", json=ASKED | SCHEMA_FORMAT).json()
    given = http.post(CHAT, json=ASKED | SCHEMA_FORMAT | {"return_token_ids": True}).json()["prompt_token_ids"]
    assert (rendered["token_ids"], rendered["model"], rendered["sampling_params"]["max_tokens"]) == (given, MODEL, 40)
    prompts = ["One", "Two words"]
    expected = [http.post("/tokenize", json={"prompt": prompt}).json()["tokens"] for prompt in prompts]
    assert [
        each["token_ids"] for each in http.post("/v1/completions/render", json={"prompt": prompts}).json()
    ] == expected
    assert refusal(http.post(f"{CHAT}/render", json=ASKED | {"model": "other"}), 404)["code"] == "model_not_found"


def test_the_router_learns_the_block_size_and_that_no_events_are_sent(http):
    assert http.get("/get_server_info").json() == {"model_id": MODEL, "kv_block_size": 32}
    assert http.get("/kv_event_sources").json() == {}


def test_the_router_alone_serves_a_schema_and_what_it_strips_is_refused(router):
    with httpx.Client(base_url=router.url, timeout=300) as client:
        assert json.loads(content_of(client.post(CHAT, json=ASKED | SCHEMA_FORMAT))) == {"kind": "cat"}
        assert "states no constraint" in refusal(client.post(CHAT, json=ASKED | TEMPLATE))["message"]


@pytest.mark.parametrize(
    ("constraint", "content"),
    [
        (SCHEMA_FORMAT, '{"kind": "cat"}'),
        (TEMPLATE, "A cat."),
        ({"response_format": {"type": "json_object", "schema": PET}}, '{"kind": "cat"}'),
        ({"guided_json": {"const": HUGE}}, str(HUGE)),
        (SCHEMA_FORMAT | {"user": "x" * 190_000}, '{"kind": "cat"}'),
    ],
)
def test_behind_haproxy_a_routed_stream_keeps_what_the_router_would_change(server, front, constraint, content):
    before = renders(server)
    response = front.post(CHAT, json=ASKED | constraint | {"stream": True})
    choices = [choice for event in events(response) for choice in event["choices"]]
    assert "".join(choice["delta"].get("content") or "" for choice in choices) == content
    assert choices[-1]["finish_reason"] == "stop"
    assert "x-strictserve-ignored" not in response.headers
    assert renders(server) > before


@pytest.mark.parametrize(
    "fields", [{"response_format": {"type": "regex", "value": "cat"}}, {"guided_regex": "cat", "user": "x" * 600_000}]
)
def test_what_the_router_cannot_take_goes_straight_to_a_replica(front, fields):
    assert content_of(front.post(CHAT, json=ASKED | fields)) == "cat"


def test_the_other_routes_and_errors_pass_and_the_router_s_own_routes_do_not(front):
    extraction = front.post("/v1/extractions", json={"schema": PET, "inputs": [MESSAGES[0]["content"]]})
    assert extraction.json()["data"][0]["value"] == {"kind": "cat"}
    assert "not valid JSON" in refusal(front.post(CHAT, content="{"))["message"]
    assert refusal(front.post(CHAT, json=ASKED | {"guided_regex": "("}))["code"] == "invalid_constraint"
    assert [front.get(path).status_code for path in ("/list_workers", "/kv_event_sources", "/metrics")] == [404] * 3


def test_a_hang_up_reaches_the_engine_through_both(server, front):
    with front.stream("POST", CHAT, json=ASKED | {"stream": True, "ignore_eos": True, "max_tokens": None}) as response:
        lines = response.iter_lines()
        next(lines)
        assert server.metric("strictserve_requests_in_flight") == 1
    wait_for(lambda: server.metric("strictserve_requests_in_flight") == 0, seconds=15)
