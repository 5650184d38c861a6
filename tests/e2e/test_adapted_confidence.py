"""All that runs the output layer between passes, on a server with LoRA adapters, against PEFT.

It needs a server of its own, since vLLM adapts Llama's output layer and not that of the model that sees.
"""

import json

import httpx
import pytest

from tests.support.adapters import save_random_adapter
from tests.support.calls import CHAT, STORY, all_at_once, answer, chat_body, closed, events, wait_for
from tests.support.models import MODEL, chat_tokens, hide_media_packages, tokenizer
from tests.support.servers import SMALL_MEMORY, TLS, all_gone, launch, strictserve_command

ADAPTERS = ("first", "second")
MESSAGES = [{"role": "user", "content": "Which city has the Eiffel Tower?"}]
CITY = "Paris Nord"
TEAM = closed(team={"type": "string", "maxLength": 8})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    hide_media_packages()
    folder = tmp_path_factory.mktemp("adapters")
    for seed, name in enumerate(ADAPTERS):
        save_random_adapter(MODEL, folder / name, strength=0.05, adapts_head=True, seed=seed)
    return folder


@pytest.fixture(scope="module")
def adapted_server(folder):
    # With one slot, an adapter may have been evicted by the time that its answer's confidence is computed.
    flags = f"{MODEL} --dtype float32 --max-model-len 256 --max-loras 1 --grace-period 0 --lora-modules"
    command = strictserve_command(*flags.split(), *(f"{name}={folder / name}" for name in ADAPTERS), *SMALL_MEMORY)
    with launch(command, folder / "log") as server:
        server.wait_until_up()
        yield server


def reference_confidences(folder, tokens):
    """For each model, the probability of the city's tokens and then of the end."""
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    prompt, found = chat_tokens(MESSAGES), {}

    def probability(model):
        with torch.inference_mode():
            logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        return float(logits.double().softmax(-1)[range(len(tokens)), tokens].prod())

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    found[MODEL] = probability(model)
    for name in ADAPTERS:
        adapted = PeftModel.from_pretrained(model, folder / name)
        found[name], model = probability(adapted), adapted.unload()
    return found


def test_each_answers_confidence_is_its_own_adapters(adapted_server, folder):
    fields = {"messages": MESSAGES, "guided_choice": [CITY], "confidence": True, "schema_in_prompt": False}
    replies = all_at_once(adapted_server, {name: chat_body(model=name, **fields) for name in (MODEL, *ADAPTERS)})
    found = {name: answer(reply)["choices"][0]["confidence"][""] for name, reply in replies.items()}
    expected = reference_confidences(folder, [*tokenizer().encode(CITY), tokenizer().eos_token_id])
    assert found == pytest.approx(expected, rel=0.01, abs=0)
    assert all(expected[name] != pytest.approx(expected[MODEL], rel=0.05, abs=0) for name in ADAPTERS)


def test_split_and_calibration_work_with_an_adapter(adapted_server):
    task = {"model": ADAPTERS[0], "schema": TEAM, "instructions": "Which team?", "schema_in_prompt": False}
    task |= {"max_tokens": 12, "close_on_limit": True}
    with httpx.Client(base_url=adapted_server.url, timeout=300, verify=TLS) as http:
        sample = {"inputs": ["I was charged twice.", "It is late."], "labels": [{"team": "billing"}, {"team": "post"}]}
        calibrated = answer(http.post("/v1/calibrations", json=task | sample))
        assert calibrated["report"]["labelled"] == 2
        long = {"inputs": ["The parcel is late again today. " * 36], "split": True, "confidence": True}
        (entry,) = answer(http.post("/v1/extractions", json=task | long))["data"]
    assert 0 < entry["confidence"]["/team"] <= 1, json.dumps(entry)


def test_the_engines_death_fails_its_requests_and_ends_the_server(adapted_server):
    """It must stay the last test in this file."""
    processes = adapted_server.processes()
    (core,) = (process for process in processes if "EngineCore" in " ".join(process.cmdline()))
    body = chat_body(STORY, stream=True, max_tokens=200, schema_in_prompt=False)
    with httpx.stream("POST", adapted_server.url + CHAT, json=body, timeout=300) as response:
        core.kill()
        response.read()
    assert events(response)[-1]["error"]["code"] == "engine_dead"
    assert adapted_server.process.wait(60) == 1
    wait_for(lambda: all_gone(processes), 10)
