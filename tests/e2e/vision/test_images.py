"""Images on every route, against plain transformers."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import typesafe_sdk

from tests.e2e.vision.reference import KEY, MODEL, largest_error, probability_of_true, prompt_inputs
from tests.support.calls import CHAT, RESPONSES, answer, calls, chat_body, closed, document, named, refusal, tool
from tests.support.receipts import data_url, image_part, receipt, saved

# An image takes seconds to encode, so all tests share two.
(FIRST, FIRST_TRUTH), (SECOND, SECOND_TRUTH) = receipt(1), receipt(4)
PAYMENT = closed(currency={"enum": ["EUR", "GBP", "USD"]}, paid_by={"enum": ["card", "cash", "voucher"]})
QUESTION = "Read the receipt."
TOLERANCE = 5e-3


def asking(image, schema, text=QUESTION, **fields):
    messages = [{"role": "user", "content": [image_part(image), {"type": "text", "text": text}]}]
    return chat_body(schema, **{"model": MODEL, "messages": messages, "schema_in_prompt": False, **fields})


def test_logits_match_after_jumps_preemption_and_a_prefix_cache_hit(http, server):
    # The long key is one jump of two blocks, for which not every choice has room.
    currency, paid_by = PAYMENT["properties"].values()
    schema = closed(currency=currency, **{"how_it_was_paid_" * 8: paid_by})

    def ask(image, **fields):
        return answer(
            http.post(CHAT, json=asking(image, schema, max_tokens=150, logprobs=True, top_logprobs=3, **fields))
        )

    with ThreadPoolExecutor(2) as threads:
        replies = list(threads.map(lambda image: ask(image, n=4), (FIRST, SECOND)))
    assert server.metric("vllm:num_preemptions_total") > 0
    ask(SECOND)
    replies.append(ask(SECOND))
    assert replies[-1]["usage"]["prompt_tokens_details"]["cached_tokens"] >= 64

    for image, reply in zip((FIRST, SECOND, SECOND), replies, strict=True):
        inputs = prompt_inputs(QUESTION, [image])
        assert reply["usage"]["prompt_tokens"] == inputs["input_ids"].shape[1] > 64
        for choice in reply["choices"]:
            document(choice, schema)
            assert largest_error(choice, inputs) < TOLERANCE
    assert largest_error(replies[0]["choices"][0], prompt_inputs(QUESTION, [SECOND])) > 10 * TOLERANCE


def test_scores_share_nothing_between_images(http):
    schema = closed(cash={"type": "boolean"}, euros={"type": "boolean"})
    found = []
    for image in (FIRST, SECOND):
        (choice,) = answer(http.post(CHAT, json=asking(image, schema, score_fields=True)))["choices"]
        found += [each["probability"] for each in choice["field_scores"]["/cash"] if each["value"]]
    expected = [probability_of_true(prompt_inputs(QUESTION, [image]), "cash") for image in (FIRST, SECOND)]
    assert found == pytest.approx(expected, abs=1e-3)
    assert abs(expected[0] - expected[1]) > 3e-3


def test_every_route_and_kind_of_constraint_sees_the_image(http):
    url, ask = data_url(saved(SECOND)), "What is the name of the shop?"
    names = [FIRST_TRUTH["shop_name"], SECOND_TRUTH["shop_name"]]
    schema, item = {"enum": names}, [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": ask}]
    common = {"temperature": 0, "max_tokens": 30, "schema_in_prompt": False}
    shop = closed(shop=schema)
    source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    blocks = [{"type": "image", "source": source}, {"type": "text", "text": ask}]
    question = {"type": "choice", "instructions": ask, "choices": [{"value": name} for name in names]}
    requests = {
        "choice": (CHAT, asking(SECOND, None, ask, guided_choice=names)),
        "tool": (
            CHAT,
            asking(SECOND, None, ask, tools=[tool("note", shop)], tool_choice=named("note"), confidence=True),
        ),
        "response": (RESPONSES, {"input": [{"role": "user", "content": item}], "guided_json": shop, **common}),
        "message": ("/v1/messages", {"messages": [{"role": "user", "content": blocks}], "guided_json": shop, **common}),
        "decision": ("/v1/decisions", {"input": [{"role": "user", "content": item[:1]}], "questions": [question]}),
    }
    replies = {name: answer(http.post(route, json=body)) for name, (route, body) in requests.items()}
    value = {"shop": names[1]}
    assert replies["choice"]["choices"][0]["message"]["content"] == names[1]
    assert calls(replies["tool"]["choices"][0], note=shop) == [("note", value)]
    assert 0 < replies["tool"]["choices"][0]["confidence"]["/tool_calls/0/shop"] <= 1
    assert json.loads(replies["response"]["output"][0]["content"][0]["text"]) == value
    assert json.loads(replies["message"]["content"][0]["text"]) == value
    assert replies["decision"]["answers"][0]["choice"] == names[1]


def test_a_folder_is_extracted_and_a_broken_image_fails_alone(server, tmp_path):
    (tmp_path / "in").mkdir()
    for name, data in (("a.png", saved(FIRST)), ("b.png", saved(FIRST)[:300]), ("c.png", saved(SECOND))):
        (tmp_path / "in" / name).write_bytes(data)
    names = [FIRST_TRUTH["shop_name"], SECOND_TRUTH["shop_name"]]
    (tmp_path / "schema.json").write_text(json.dumps(closed(shop_name={"type": "string", "maxLength": 20})))
    command = [Path(sys.executable).with_name("strictserve"), "extract", "in", "--schema", "schema.json"]
    command += ["--url", server.url, "--instructions", "Read the name of the shop."]
    run = subprocess.run(command, cwd=tmp_path, env=os.environ | {"STRICTSERVE_API_KEY": KEY}, capture_output=True)
    assert run.returncode == 1, run.stderr
    first, broken, second = map(json.loads, (tmp_path / "in.results.jsonl").read_text().splitlines())
    assert (first["id"], second["id"]) == ("a.png", "c.png")
    assert first["value"]["shop_name"].startswith(names[0]) and second["value"]["shop_name"].startswith(names[1])
    assert (broken["error"]["code"], broken["error"]["param"]) == ("invalid_image", "inputs[1][0]")


def test_what_cannot_be_done_is_refused(http):
    def cause(content, schema=PAYMENT, role="user"):
        body = chat_body(schema, model=MODEL, messages=[{"role": role, "content": content}], schema_in_prompt=False)
        return refusal(http.post(CHAT, json=body))["message"]

    image = image_part(FIRST)
    assert "at most 2 images" in cause([image] * 3)
    assert "context length" in cause([image, image, {"type": "text", "text": "word " * 200}])
    assert "only a user's message" in cause([image], role="system")
    assert "fetches nothing" in cause([{"type": "image_url", "image_url": {"url": "http://127.0.0.1/a.png"}}])
    assert "x-verbatim" in cause([image], closed(shop={"type": ["string", "null"], "x-verbatim": True}))


def test_a_placeholder_typed_as_text_is_text(http):
    reply = answer(http.post(CHAT, json=asking(SECOND, PAYMENT, "<image> Read it.")))
    assert 64 < reply["usage"]["prompt_tokens"] < 128


def test_typesafe_s_sdk_puts_an_image_where_a_decision_has_it(http, server):
    question = "Was it paid by card?"
    with typesafe_sdk.TypeSafeClient(base_url=server.url, api_key=KEY, timeout=300) as client:
        state = typesafe_sdk.Image(saved(FIRST))
        reply = client.system_one(state=state, questions={"card": typesafe_sdk.Noul(instructions=question)})
    messages = [{"role": "user", "content": [{"type": "input_image", "image_url": data_url(saved(FIRST))}]}]
    body = {"input": messages, "questions": [{"type": "predicate", "instructions": question}]}
    (decided,) = answer(http.post("/v1/decisions", json=body))["answers"]
    assert reply.nouls["card"].noul == pytest.approx(decided["probability"], abs=TOLERANCE)
