"""Stored responses, on replicas whose model answers with the conversation that it was given."""

import json
from itertools import islice

import openai
import pytest
from openai.types.responses import Response, ResponseItemList, ResponseStreamEvent
from pydantic import TypeAdapter

from strictserve.store import responses
from tests.support.calls import RESPONSES, answer, refusal, wait_for
from tests.support.light_replica import light_replica

EVENT = TypeAdapter(ResponseStreamEvent)


def conversation(response):
    return json.loads(response.output_text)


def ended(sdk, response):
    wait_for(lambda: sdk.responses.retrieve(response.id).status not in ("queued", "in_progress"))
    return sdk.responses.retrieve(response.id)


def test_a_conversation_goes_on_across_replicas_and_restarts(store):
    with light_replica(store) as one, light_replica(store) as two:
        first = one.sdk().responses.create(input="one \0", instructions="Not carried over.")
        assert two.sdk().responses.retrieve(first.id) == first
        for event in two.sdk().responses.create(input="two", previous_response_id=first.id, stream=True):
            if event.type == "response.completed":
                second = one.sdk().responses.retrieve(event.response.id)
                assert second == event.response
        one.sdk().responses.delete(first.id)
    with light_replica(store) as restarted:
        sdk = restarted.sdk()
        third = sdk.responses.create(input="three", instructions="New.", previous_response_id=second.id)
        earlier = ["user: one \0", f"assistant: {first.output_text}", "user: two", f"assistant: {second.output_text}"]
        assert conversation(third) == ["system: New.", *earlier, "user: three"]
        assert (third.previous_response_id, third.to_dict()["store"]) == (second.id, True)
        with pytest.raises(openai.NotFoundError):
            sdk.responses.retrieve(first.id)


def test_input_items_are_listed_in_openais_shapes_and_any_item_can_be_referred_to(replica):
    sdk = replica.sdk()
    items = [
        {"role": "developer", "content": "Be brief.", "id": "twice"},
        {"role": "user", "content": [{"type": "input_text", "text": "Look."}], "id": "twice"},
        {"type": "reasoning", "id": "nul \0", "summary": []},
        {"role": "assistant", "content": "I will."},
        {"type": "function_call", "call_id": "call_1", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "call_1", "output": "Seen."},
    ]
    first = sdk.responses.create(input=items)
    listed = ResponseItemList.model_validate(answer(replica.http.get(f"{RESPONSES}/{first.id}/input_items"))).data[::-1]
    assert [item.type for item in listed] == [item.get("type", "message") for item in items]
    assert [item.id for item in sdk.responses.input_items.list(first.id, limit=1, order="asc")] == [
        item.id for item in listed
    ]
    references = [{"type": "item_reference", "id": item.id} for item in listed]
    assert conversation(sdk.responses.create(input=references)) == conversation(first)
    following = sdk.responses.create(input=[{"id": first.output[0].id}, {"role": "user", "content": "Again."}])
    assert conversation(following) == [f"assistant: {first.output_text}", "user: Again."]


def test_bad_input_is_named(replica, monkeypatch):
    http, sdk = replica.http, replica.sdk()
    stored, unstored = sdk.responses.create(input="Hi"), sdk.responses.create(input="Hi", store=False)
    for fields, status, param in (
        ({"previous_response_id": unstored.id}, 400, "previous_response_id"),
        ({"previous_response_id": "\0"}, 400, "previous_response_id"),
        ({"input": [{"id": stored.output[0].id}, {"id": unstored.output[0].id}]}, 404, "input[1]"),
        ({"input": [{"type": "item_reference"}]}, 400, "input[0].id"),
        ({"input": [{"type": "function_call"}], "previous_response_id": stored.id}, 400, "input[0].name"),
        ({"background": True, "store": False}, 400, "background"),
        ({"background": True, "input": "refuse"}, 400, "messages"),
    ):
        assert refusal(http.post(RESPONSES, json={"input": "Hi", **fields}), status)["param"] == param
    assert "background" in refusal(http.post(f"{RESPONSES}/{stored.id}/cancel"))["message"]
    assert refusal(http.get(f"{RESPONSES}/{stored.id}?stream=true"))["param"] == "stream"
    assert refusal(http.get(f"{RESPONSES}/{stored.id}/input_items?after=msg_1"))["param"] == "after"
    monkeypatch.setattr(responses, "MAX_ITEM_BYTES", 2000)
    refusal(http.post(RESPONSES, json={"input": [{"id": stored.output[0].id}] * 100}), 413)


def test_a_background_response_is_followed_and_cancelled_from_another_replica(store):
    with light_replica(store) as running, light_replica(store) as other:
        start, sdk = running.sdk().responses.create, other.sdk()
        cancelled, deleted, kept = (start(input="wait", background=True) for _ in range(3))
        assert Response.model_validate(kept.to_dict()).status == "queued"
        with pytest.raises(openai.BadRequestError, match="still running"):
            sdk.responses.create(input="Hi", previous_response_id=kept.id)
        assert sdk.responses.cancel(cancelled.id).status == sdk.responses.cancel(cancelled.id).status == "cancelled"
        sdk.responses.delete(deleted.id)
        wait_for(lambda: running.open_sequences == 1)
        running.may_finish.set()
        kept = ended(sdk, kept)
        assert (kept.status, conversation(kept)) == ("completed", ["user: wait"])
        assert (sdk.responses.cancel(kept.id), sdk.responses.retrieve(cancelled.id).status) == (kept, "cancelled")
        assert len(conversation(sdk.responses.create(input="Hi", previous_response_id=kept.id))) == 3


def test_a_background_stream_outlives_its_connection_and_is_resumed(store):
    with light_replica(store) as running, light_replica(store) as other:
        with running.sdk().responses.create(input="wait", background=True, stream=True) as stream:
            events = list(islice(stream, 4))
        with other.sdk().responses.retrieve(events[0].response.id, stream=True, starting_after=3) as stream:
            running.may_finish.set()
            events += stream
        assert [EVENT.validate_python(event.to_dict()).sequence_number for event in events] == list(range(len(events)))
        assert [event.response.status for event in events[:3]] == ["queued", "queued", "in_progress"]
        text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
        assert (events[-1].type, events[-1].response.output_text) == ("response.completed", text)


def test_background_responses_count_in_the_queue_and_fail_when_their_replica_stops(sqlite):
    with light_replica(sqlite) as other:
        with light_replica(sqlite, slots=1, max_queue=0) as stopping:
            response = stopping.sdk().responses.create(input="wait", background=True)
            refusal(stopping.http.post(RESPONSES, json={"input": "Hi", "background": True}), 429)
        response = other.sdk().responses.retrieve(response.id)
        assert (response.status, "shutting down" in response.error.message) == ("failed", True)


def test_a_background_response_whose_replica_died_fails(replica, monkeypatch):
    left = {
        **answer(replica.http.post(RESPONSES, json={"input": "Hi", "store": False})),
        "status": "queued",
        "output": [],
    }
    monkeypatch.setattr(responses, "LEASE_SECONDS", 0)
    replica.storage.store.responses.save("", left, [], has_events=True)
    (event,) = replica.sdk().responses.retrieve(left["id"], stream=True)
    assert (event.type, "stopped" in event.response.error.message) == ("response.failed", True)
    assert not replica.storage.store.responses.advance({**left, "status": "completed"}, 0, [])
