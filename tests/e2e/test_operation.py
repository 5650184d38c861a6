"""Status routes, metrics and hang-ups on the real server."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.calls import CHAT, CONTEXT_TOKENS, STORY, answer, chat_body, closed, document, wait_for
from tests.support.models import MODEL


def test_status_routes(http, sdk):
    assert [http.get(path).status_code for path in ("/health", "/ready")] == [200, 200]
    assert [model.id for model in sdk.models.list()] == [MODEL, "black-box"]
    assert sdk.models.retrieve(MODEL).max_model_len == CONTEXT_TOKENS
    assert CHAT in http.get("/openapi.json").json()["paths"]


def test_callers_who_ask_together_share_one_compilation(http, server):
    schema = closed(asked_together={"type": "boolean"})
    names = ("strictserve_grammar_cache_hits_total", "strictserve_grammar_cache_misses_total")
    hits, misses = map(server.metric, names)
    with ThreadPoolExecutor(4) as threads:
        for response in threads.map(lambda _: http.post(CHAT, json=chat_body(schema)), range(4)):
            document(answer(response)["choices"][0], schema)
    assert tuple(map(server.metric, names)) == (hits + 3, misses + 1)
    assert server.metric("strictserve_grammar_cache_bytes") > 0
    assert server.metric("strictserve_compile_peak_memory_bytes") > 1 << 20


def test_a_closed_field_costs_one_mask_and_at_most_one_pass(http, server):
    schema = closed(**{f"is_question_number_{number}_answered": {"type": "boolean"} for number in range(6)})
    names = ("strictserve_forward_passes_total", "strictserve_masks_total", "strictserve_drafted_tokens_total")
    before = list(map(server.metric, names))
    reply = answer(http.post(CHAT, json=chat_body(schema)))
    document(reply["choices"][0], schema)
    passes, masks, drafted = (server.metric(name) - earlier for name, earlier in zip(names, before, strict=True))
    assert passes <= 7
    assert 6 <= masks == passes + drafted
    assert reply["usage"]["completion_tokens"] > 60


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_frees_the_slots(server, stream):
    body = json.dumps(chat_body(STORY, stream=stream, n=2, max_tokens=500)).encode()
    url = httpx.URL(server.url)
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        wait_for(lambda: server.metric("vllm:num_requests_running") == 2)
        generated = server.metric("vllm:generation_tokens_total")
    wait_for(lambda: server.metric("vllm:num_requests_running") == 0)
    assert server.metric("vllm:generation_tokens_total") - generated < 200
    assert server.metric("vllm:kv_cache_usage_perc") == 0
