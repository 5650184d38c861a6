import asyncio
import json
import logging
from functools import partial

import pytest

from strictserve.core.errors import StartError
from strictserve.core.upstream_target import KEY_VARIABLE, UpstreamTarget, read_target
from strictserve.features.upstream.client import ATTEMPTS, MAX_REPLY_BYTES, Client
from strictserve.features.upstream.errors import UpstreamError
from strictserve.features.upstream.responses import read_responses
from strictserve.features.upstream.secrecy import Redactor
from tests.support.mock_upstream import KEY, Reply, completion, mock_upstream


@pytest.fixture(scope="module")
def mock():
    with mock_upstream() as server:
        yield server


def fetch(mock, script, seconds=60, stream=False, messages=()):
    async def run():
        client = Client(UpstreamTarget(f"{mock.url}/chat/completions", "m", KEY, seconds), first_wait_seconds=0)
        request, read = (
            {"user": script.name, "messages": [*messages]},
            partial(read_responses, redactor=client.redactor),
        )
        try:
            if stream:
                return [drafts[0].text async for drafts, _ in client.stream(request, read)]
            return (await client.complete(request, read))[0][0]
        finally:
            await client.close()

    return asyncio.run(run())


def failing(status, code=None, **headers):
    return Reply({"error": {"message": f"Bad {KEY}!", "code": code}}, status, headers)


@pytest.mark.parametrize(
    ("reply", "status", "code", "attempts"),
    [
        (failing(500), 502, "upstream_error", ATTEMPTS),
        (failing(200), 502, "upstream_error", ATTEMPTS),
        (Reply(b"<html>Bad gateway</html>", 503), 502, "upstream_error", ATTEMPTS),
        (failing(429), 429, "upstream_rate_limited", ATTEMPTS),
        (failing(429, "insufficient_quota"), 429, "upstream_rate_limited", 1),
        (failing(401), 502, "upstream_unauthorized", 1),
        (failing(404), 502, "upstream_error", 1),
        (failing(400), 400, "upstream_rejected_request", 1),
        (failing(400, "context_length_exceeded"), 400, "context_length_exceeded", 1),
        (failing(400, "content_filter"), 400, "upstream_refusal", 1),
        (failing(307, location="/v1/elsewhere"), 502, "upstream_error", 1),
        (Reply(b""), 502, "upstream_empty_reply", ATTEMPTS),
        (Reply(b'{"choices": [{"mess'), 502, "upstream_bad_reply", ATTEMPTS),
        (Reply(b"\xff\xfe"), 502, "upstream_bad_reply", ATTEMPTS),
        (Reply(b"[" * 100_000), 502, "upstream_bad_reply", ATTEMPTS),
        (Reply({"choices": [{"message": {"content": 5}}]}), 502, "upstream_bad_reply", ATTEMPTS),
        (Reply(b"{}", headers={"content-length": "100"}), 502, "upstream_bad_reply", ATTEMPTS),
        (completion("a", finish_reason="error"), 502, "upstream_bad_reply", ATTEMPTS),
        (completion("a", finish_reason="insufficient_system_resource"), 502, "upstream_bad_reply", ATTEMPTS),
        (Reply([failing(400).body], 400), 400, "upstream_rejected_request", 1),
        (Reply([failing(200).body]), 502, "upstream_error", ATTEMPTS),
        (Reply(b" " * (MAX_REPLY_BYTES + 1), stalls=True), 502, "upstream_reply_too_large", 1),
    ],
)
def test_faults_are_named_and_retried_within_bounds(mock, caplog, reply, status, code, attempts):
    caplog.set_level(logging.INFO)
    script = mock.script(reply)
    with pytest.raises(UpstreamError) as caught:
        fetch(mock, script)
    assert (caught.value.status, caught.value.code, len(script.requests)) == (status, code, attempts)
    assert code in caplog.text
    assert KEY not in json.dumps(caught.value.body()) + caplog.text


@pytest.mark.parametrize(
    "body",
    [
        [{"error": {"code": 400, "message": "No such tool.", "status": "INVALID_ARGUMENT"}}],
        {"errors": [{"code": 5006, "message": "No such tool."}], "success": False},
        {"detail": [{"loc": ["body", "tools"], "msg": "No such tool."}]},
        {"object": "error", "message": {"detail": [{"msg": "No such tool."}]}},
        {"error": "No such tool."},
    ],
)
def test_an_errors_message_is_found_in_every_shape(mock, body):
    with pytest.raises(UpstreamError, match='answered 400: "No such tool'):
        fetch(mock, mock.script(Reply(body, 400)))


@pytest.mark.parametrize(
    ("stated", "meant"),
    [
        *((stated, "stop") for stated in ("stop", "STOP", "tool_calls", "eos", "end_turn", None)),
        *((stated, "length") for stated in ("length", "MAX_TOKENS", "model_length", "OTHER", "never heard of")),
        *((stated, "content_filter") for stated in ("content_filter: RECITATION", "SAFETY", "refusal")),
    ],
)
def test_only_a_known_finish_reason_counts_as_a_whole_answer(stated, meant):
    (choice,), _ = read_responses(completion("[1, 2", finish_reason=stated).body, Redactor(None))
    assert choice.finish_reason == meant


@pytest.mark.parametrize(
    ("sent", "complaint", "then"),
    [
        ({"reasoning_content": "Hm."}, "property 'reasoning_content' is unsupported", {}),
        ({}, "The `reasoning_content` in the thinking mode must be passed back", {"reasoning_content": ""}),
        (
            {"tool_calls": [{"id": "a", "extra_content": {"b": 1}}]},
            "Unknown: extra_content",
            {"tool_calls": [{"id": "a"}]},
        ),
    ],
)
def test_earlier_thinking_is_sent_again_as_the_upstream_wants_it(mock, sent, complaint, then):
    rejection, turn = Reply({"error": {"message": complaint}}, 400), {"role": "assistant"}
    script = mock.script(rejection, completion("Hello"))
    assert fetch(mock, script, messages=[turn | sent]).text == "Hello"
    assert [request["messages"] for request in script.requests] == [[turn | sent], [turn | then]]

    script = mock.script(rejection)
    with pytest.raises(UpstreamError, match=complaint):
        fetch(mock, script, messages=[turn | sent])
    assert len(script.requests) == 2


def test_a_passing_fault_is_got_over(mock):
    script = mock.script(failing(503), Reply(b"{"), completion("Hello"))
    assert fetch(mock, script).text == "Hello"
    assert [headers["authorization"] for headers in script.headers] == [f"Bearer {KEY}"] * 3


def test_retry_after_is_heeded_within_bounds(mock, monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    replies = [failing(429, **{"retry-after": wait}) for wait in ("7", "Wed, 21 Oct 2015 07:28:00 GMT", "90")]
    assert fetch(mock, mock.script(*replies[:2], completion("Hello"))).text == "Hello"
    assert [wait for wait in waits if wait] == [7]

    exact = failing(429, **{"retry-after": "90", "retry-after-ms": "250"})
    assert fetch(mock, mock.script(exact, completion("Hello"))).text == "Hello"
    assert [wait for wait in waits if wait] == [7, 0.25]

    script = mock.script(replies[2])
    with pytest.raises(UpstreamError) as caught:
        fetch(mock, script)
    assert (caught.value.headers, len(script.requests)) == ({"Retry-After": "90"}, 1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_stalled_upstream_times_out_and_is_hung_up_on(mock, stream):
    event = b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n'
    script = mock.script(Reply(event, headers={"content-type": "text/event-stream"}, stalls=True))
    with pytest.raises(UpstreamError) as caught:
        fetch(mock, script, seconds=1, stream=stream)
    assert (caught.value.status, caught.value.code) == (504, "upstream_timeout")
    assert script.hung_up.wait(30)


def test_an_upstream_that_has_gone():
    with mock_upstream() as gone:
        script = gone.script(completion("Hello"))
    with pytest.raises(UpstreamError, match=r"could not be reached.*tried 3 times"):
        fetch(gone, script)


def test_an_echoed_key_is_taken_out_however_it_is_spelled(mock):
    escaped = f"\\u{ord(KEY[0]):04X}{KEY[1:]}"
    call = {"id": KEY, "function": {"name": KEY, "arguments": {"a": KEY}}}
    draft = fetch(mock, mock.script(completion({"content": f'["{escaped}"]', "reasoning": KEY, "tool_calls": [call]})))
    assert draft.text == '["[redacted]"]'
    assert KEY not in repr(draft)
    assert Redactor("EMPTY").text("EMPTY") == "EMPTY"


@pytest.mark.parametrize(
    ("url", "called"),
    [
        ("https://example.com", "https://example.com/v1/chat/completions"),
        ("https://example.com/v1/", "https://example.com/v1/chat/completions"),
        ("http://example.com:81/a/chat/completions?version=2", "http://example.com:81/a/chat/completions?version=2"),
    ],
)
def test_the_url_as_operators_write_it(monkeypatch, url, called):
    monkeypatch.setenv(KEY_VARIABLE, f"{KEY}\n")
    target = read_target(url, "m")
    assert (target.url, target.key) == (called, KEY)
    assert KEY not in repr(target)


@pytest.mark.parametrize(
    ("url", "model", "key"),
    [
        ("https://example.com", None, KEY),
        (None, "m", KEY),
        ("example.com/v1", "m", KEY),
        ("https://example.com:port", "m", KEY),
        (f"https://me:{KEY}@example.com", "m", ""),
        ("https://example.com", "m", f"Bearer {KEY}"),
    ],
)
def test_a_bad_setting_stops_the_start_and_is_not_quoted(monkeypatch, url, model, key):
    monkeypatch.setenv(KEY_VARIABLE, key)
    with pytest.raises(StartError) as caught:
        read_target(url, model)
    assert KEY not in str(caught.value)
