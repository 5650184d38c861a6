"""`strictserve serve` starts, fails and stops cleanly. Each test costs a start-up.

The engine's death is tested in test_adapted_confidence.py, on a server that has to end anyway.
"""

import json
import signal

import httpx

from tests.support.calls import CHAT, PET, answer, chat_body, document, events, refusal, wait_for
from tests.support.models import MODEL
from tests.support.servers import KV_EVENTS, ON_LOOPBACK, SMALL_MEMORY, all_gone, launch, route, strictserve_command

SMALL = [MODEL, "--max-model-len", "1024", *SMALL_MEMORY]


def test_flags_reach_the_engine_and_sigterm_finishes_streams_and_leaves_nothing(tmp_path):
    (tmp_path / "pet.json").write_text(json.dumps(PET))
    flags = ["--served-model-name", "pets", "--no-jump-forward", "--close-on-limit", "--precompile", str(tmp_path)]
    variables = {"STRICTSERVE_API_KEY": "sesame", "VLLM_LOGGING_LEVEL": "INFO", **ON_LOOPBACK}
    with launch(strictserve_command(*SMALL, *flags, *KV_EVENTS), tmp_path / "log", variables) as server:
        server.wait_until_up()
        assert "loading the model" in server.log.read_text()
        url = server.url + CHAT
        refusal(httpx.post(url, json=chat_body(PET, model="pets")), 401)
        headers = {"Authorization": "Bearer sesame", "x-request-id": "mine"}

        compiled = server.metric("strictserve_grammar_cache_misses_total")
        before = server.metric("strictserve_forward_passes_total")
        reply = answer(httpx.post(url, json=chat_body(PET, model="pets"), headers=headers, timeout=300))
        document(reply["choices"][0], PET)
        assert server.metric("strictserve_grammar_cache_misses_total") == compiled
        assert server.metric("strictserve_forward_passes_total") - before >= reply["usage"]["completion_tokens"]

        by_events = ["--policy", "kv_aware", "--log-level", "info"]
        with route([httpx.URL(server.url).port], tmp_path / "router.log", *by_events) as router:
            router.wait_until_up()
            wait_for(lambda: "spawned subscriber" in router.log.read_text())
            key = {"Authorization": headers["Authorization"]}
            answer(httpx.post(router.url + CHAT, json=chat_body(model="pets", max_tokens=1), headers=key, timeout=300))

        processes = server.processes()
        schema = {"type": "string", "minLength": 20}
        body = chat_body(schema, model="pets", stream=True, max_tokens=24, logit_bias={18: -100})
        with httpx.stream("POST", url, json=body, headers=headers, timeout=300) as response:
            server.process.send_signal(signal.SIGTERM)
            wait_for(lambda: httpx.get(f"{server.url}/ready").status_code == 503)
            response.read()
        assert events(response)[-1]["choices"][0]["finish_reason"] == "stop"
        assert server.process.wait(60) == 0
        wait_for(lambda: all_gone(processes), 10)

    log = server.log.read_text()
    lines = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert [line["status"] for line in lines if line.get("request_id") == "mine"] == [200, 200]
    # Without the caller's key the router would get no tokens to route by, and would not say so.
    assert [line["status"] for line in lines if line.get("route") == f"{CHAT}/render"] == [200]
    assert any(line["logger"].startswith("vllm") for line in lines)
    assert "sesame" not in log
    assert "black cat" not in log


def test_a_start_that_is_interrupted_leaves_nothing(tmp_path):
    with launch(strictserve_command(*SMALL), tmp_path / "log") as server:
        wait_for(lambda: any("spawn_main" in " ".join(each.cmdline()) for each in server.processes()), 300)
        processes = server.processes()
        server.process.terminate()
        wait_for(lambda: all_gone(processes), 30)
        assert "Traceback" not in server.log.read_text()
