"""`x-verbatim` and `spans` on each route, examples, and long inputs."""

import json

import pytest

from tests.support.calls import (
    CHAT,
    COMPLETIONS,
    RESPONSES,
    all_at_once,
    answer,
    calls,
    chat_body,
    choices,
    closed,
    document,
    events,
    named,
    refusal,
    tool,
)
from tests.support.mock_upstream import MODEL as UPSTREAM_MODEL
from tests.support.models import MODEL

EXTRACTIONS = "/v1/extractions"
PART = {"type": "string", "x-verbatim": True}
MAYBE = {"type": ["string", "null"], "x-verbatim": True}
ORDER = closed(id=PART | {"pattern": r"^ord_\d+$"})
TEXT = 'Zoë said "早上好" 👩‍🎨\nand took the 9:15 to Tahquamenon Falls.'
QUOTES = closed(
    who=PART, quotes={"type": "array", "items": PART | {"minLength": 5}, "minItems": 2, "uniqueItems": True}
)


def user(content):
    return {"role": "user", "content": content}


def with_spans(response):
    """The SDK puts a stream's text together, but drops our fields from its last chunk."""
    made = choices(response)
    if response.headers["content-type"].startswith("text/event-stream"):
        made[0]["spans"] = events(response)[-1]["choices"][0]["spans"]
    return made


def test_values_are_parts_of_the_last_message_and_spans_give_their_places(server):
    body = chat_body(QUOTES, messages=[user("Hello there"), {"role": "assistant", "content": "Hi"}, user(TEXT)])
    body |= {"max_tokens": 40, "close_on_limit": True}
    variants = {
        "plain": {},
        "streamed": {"stream": True},
        "sampled": {"temperature": 1.5, "n": 3, "seed": 1},
        "scored": {"confidence": True, "logprobs": True},
    }
    for response in all_at_once(server, {name: body | more for name, more in variants.items()}).values():
        for choice in with_spans(response):
            value = document(choice, QUOTES)
            wanted = {"/who": value["who"]} | {f"/quotes/{index}": each for index, each in enumerate(value["quotes"])}
            assert {pointer: TEXT[span["start"] : span["end"]] for pointer, span in choice["spans"].items()} == wanted
            assert {span["message"] for span in choice["spans"].values()} == {2}


def test_other_routes_take_their_own_text_as_the_source(http):
    text, span = "Cancel ord_4417 now.", {"/id": {"start": 7, "end": 15}}
    completion = {"prompt": text, "guided_json": ORDER, "temperature": 0}
    assert answer(http.post(COMPLETIONS, json=completion))["choices"][0]["spans"] == span
    format = {"type": "json_schema", "name": "order", "schema": ORDER}
    assert answer(http.post(RESPONSES, json={"input": text, "text": {"format": format}}))["spans"] == span
    messages = {"system": "Be brief.", "messages": [user(text)], "max_tokens": 40, "model": MODEL}
    reply = answer(
        http.post(
            "/v1/messages", json=messages | {"output_config": {"format": {"type": "json_schema", "schema": ORDER}}}
        )
    )
    assert reply["spans"] == {"/id": {"message": 0, **span["/id"]}}


def test_a_call_takes_an_id_from_an_earlier_result(server):
    call = {"id": "a", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "a", "content": "Found ord_4417."}
    messages = [user("Find my order."), {"role": "assistant", "tool_calls": [call]}, result, user("Cancel it.")]
    body = chat_body(
        messages=messages, tools=[tool("find", closed()), tool("cancel", ORDER)], parallel_tool_calls=False
    )
    bodies = {
        "all": body | {"tool_choice": named("cancel"), "sources": "all"},
        "last": body | {"tool_choice": named("cancel")},
        "any tool": body | {"tool_choice": "required"},
    }
    responses = all_at_once(server, bodies)
    (choice,) = choices(responses["all"])
    assert calls(choice, cancel=ORDER) == [("cancel", {"id": "ord_4417"})]
    assert choice["spans"] == {"/tool_calls/0/id": {"message": 2, "start": 6, "end": 14}}
    assert refusal(responses["last"])["code"] == "no_source_fits"
    assert calls(choices(responses["any tool"])[0], find=closed()) == [("find", {})]


def test_an_invented_value_becomes_null_and_the_answer_goes_on(server):
    def body(field, required=("city", "name"), **more):
        turns = [
            message
            for name in ("Ann", "Bob", "Eve")
            for message in (
                user(f"I am {name}."),
                {"role": "assistant", "content": f'{{"city": "Paris", "name": "{name}"}}'},
            )
        ]
        schema = closed(city=field, name=field) | {"required": required}
        return chat_body(schema, messages=[*turns, user("I am Tom.")], **more)

    bodies = {
        "free": body({"type": ["string", "null"]}),
        "verbatim": body(MAYBE, logprobs=True, confidence=True),
        "streamed": body(MAYBE, stream=True),
        "closing": body(MAYBE, close_on_limit=True, max_tokens=16),
        "closing with the context": body(MAYBE, close_on_limit=True, max_tokens=None, confidence=True),
        "cut": body(MAYBE, max_tokens=6),
        "optional": body(PART, required=["name"]),
    }
    made = {name: with_spans(response)[0] for name, response in all_at_once(server, bodies).items()}
    assert json.loads(made.pop("free")["message"]["content"]) == {"city": "Paris", "name": "Tom"}
    optional = made.pop("optional")
    assert json.loads(optional["message"]["content"]) == {"name": "Tom"}
    assert optional["overruled"] == {"/city": {"text": "Paris", "outcome": "dropped"}}
    cut = made.pop("cut")
    assert (cut["finish_reason"], cut["message"]["content"]) == ("length", '{"city": null, "')
    for choice in made.values():
        assert choice["message"]["content"] == '{"city": null, "name": "Tom"}'
        assert choice["spans"] == {"/name": {"message": 6, "start": 5, "end": 8}}
    assert "".join(row["token"] for row in made["verbatim"]["logprobs"]["content"]) == choice["message"]["content"]
    assert made["verbatim"]["confidence"]["/city"] < made["verbatim"]["confidence"]["/name"]


def test_an_upstream_model_is_refused(http):
    error = refusal(http.post(CHAT, json=chat_body(ORDER, model=UPSTREAM_MODEL)))
    assert (error["code"], "x-verbatim" in error["message"]) == ("unsupported_parameter", True)


def test_examples_are_earlier_turns_and_no_source(http):
    examples = [{"input": "Ship ord_1.", "value": {"id": "ord_1"}}]
    body = {"schema": ORDER, "examples": examples, "inputs": ["Where is ord_22?", "Where is it?"], "sources": "all"}
    found, unfit = answer(http.post(EXTRACTIONS, json=body))["data"]
    assert found == {"index": 0, "value": {"id": "ord_22"}, "spans": {"/id": {"start": 9, "end": 15}}}
    assert (unfit["error"]["code"], "'/id'" in unfit["error"]["message"]) == ("no_source_fits", True)

    turns = [user("Ship ord_1."), {"role": "assistant", "content": '{"id": "ord_1"}'}, user("Where is ord_22?")]
    usage = answer(http.post(EXTRACTIONS, json=body))["usage"]
    assert (
        usage["prompt_tokens"]
        == answer(http.post(CHAT, json=chat_body(ORDER, messages=turns)))["usage"]["prompt_tokens"]
    )


@pytest.mark.parametrize("value", [{"id": "ord_2"}, {"id": 1}, None])
def test_an_example_that_breaks_the_schema_is_refused(http, value):
    body = {"schema": ORDER, "examples": [{"input": "Ship ord_1.", "value": value}], "inputs": ["ord_3"]}
    assert refusal(http.post(EXTRACTIONS, json=body))["param"] == "examples[0].value"


def test_a_long_input_is_read_in_parts(http):
    filler = "The weather was calm and nothing happened. " * 45
    text = f"Order ord_11 came. {filler}It was signed by #77. {filler}Then ord_33 left."
    ids = {"type": "array", "items": ORDER["properties"]["id"], "minItems": 1, "uniqueItems": True}
    body = {"schema": closed(ids=ids, clerk=PART | {"pattern": r"^#\d+$"}), "inputs": [text], "max_tokens": 60}
    assert answer(http.post(EXTRACTIONS, json=body))["data"][0]["error"]["code"] == "context_length_exceeded"
    (entry,) = answer(http.post(EXTRACTIONS, json=body | {"split": True}))["data"]
    assert entry.keys() == {"index", "value", "spans"}, entry
    assert entry["value"] == {"ids": ["ord_11", "ord_33"], "clerk": "#77"}
    assert [text[span["start"] : span["end"]] for span in entry["spans"].values()] == ["ord_11", "ord_33", "#77"]
