"""A batch's life, from its file to its results, on replicas that share a store."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from sqlalchemy import select

from strictserve.features.batches.steps import take_a_step
from strictserve.store import batch_queue
from strictserve.store.batch_queue import Result
from strictserve.store.batch_steps import LeaseLost
from strictserve.store.batches import NewBatch
from strictserve.store.store import Store
from strictserve.store.tables import batch_results
from tests.support.batches import CHAT, chat_file, content_of, line, read_results, saying, submit, wait
from tests.support.calls import RESPONSES, refusal, wait_for
from tests.support.light_replica import ECHO, light_replica

WAITING = [f"wait {number}" for number in range(20)]


def test_each_line_gets_its_own_answer_or_error(replica):
    sdk, odd = replica.sdk(), "nul \0, separator \u2028, half \ud83d"
    lines = [
        chat_file(["first", "refuse", "fail 2", "fail 3"]),
        line(odd, saying(odd)),
        line("stream", saying("Hi", stream=True)),
        line("no messages", {}),
    ]
    batch = submit(sdk, b"".join(lines), metadata={"job": "nul \0"})
    assert batch.status == "validating"
    sdk.files.delete(batch.input_file_id)
    batch = wait(sdk, batch)
    answers, errors = read_results(sdk, batch)
    assert (batch.status, batch.model, batch.metadata) == ("completed", ECHO, {"job": "nul \0"})
    assert list(answers) == ["first", "fail 2", odd]
    assert json.loads(content_of(answers[odd])) == ["user: " + odd.replace("\ud83d", "\ufffd")]
    refusals = {
        name: (each["response"]["status_code"], each["response"]["body"]["error"]["param"])
        for name, each in errors.items()
    }
    assert refusals == {
        "refuse": (400, "messages"),
        "fail 3": (500, None),
        "stream": (400, "stream"),
        "no messages": (400, "messages"),
    }
    assert (batch.usage.input_tokens, batch.usage.output_tokens) == (21, 15)
    assert sdk.files.retrieve(batch.output_file_id).purpose == "batch_output"
    assert [each.id for each in sdk.batches.list(limit=1)] == [batch.id]
    with pytest.raises(openai.ConflictError, match="completed"):
        sdk.batches.cancel(batch.id)


def test_a_malformed_file_fails_with_its_lines_and_runs_nothing(replica, monkeypatch):
    monkeypatch.setattr("strictserve.features.batches.steps._BYTES_A_TRANSACTION", 1000)
    batch = wait(replica.sdk(), submit(replica.sdk(), chat_file(map(str, range(50))) + b"{\n" + chat_file("7")))
    assert (batch.status, batch.request_counts.total, batch.output_file_id) == ("failed", 0, None)
    assert [(error.line, error.code) for error in batch.errors.data] == [
        (51, "invalid_json_line"),
        (52, "duplicate_custom_id"),
    ]
    assert replica.asked == []


@pytest.mark.parametrize("ending", ["cancelled", "expired"])
def test_a_batch_that_ends_early_keeps_its_answers_and_lists_the_rest(replica, monkeypatch, ending):
    sdk = replica.sdk()
    batch = submit(sdk, chat_file(["a", "b", "refuse", *WAITING[:3]]))
    wait(sdk, batch, lambda batch: (batch.request_counts.completed, batch.request_counts.failed) == (2, 1))
    if ending == "cancelled":
        assert sdk.batches.cancel(batch.id).status == "cancelling"
    else:
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 86401)
    batch = wait(sdk, batch)
    answers, errors = read_results(sdk, batch)
    assert (batch.status, list(answers)) == (ending, ["a", "b"])
    assert getattr(batch, f"{ending}_at")
    assert [errors[name]["error"]["code"] for name in WAITING[:3]] == [f"batch_{ending}"] * 3
    wait_for(lambda: replica.open_sequences == 0)


def test_the_replicas_of_its_model_share_a_batch_and_take_over_from_one_that_stops(store):
    with light_replica(store, slots=64) as staying, light_replica(store, model="other") as other:
        with light_replica(store, slots=64) as stopping:
            wait_for(lambda: other.storage.store.queue.replicas_by_model()[ECHO] == 2)
            batch = submit(other.sdk(), chat_file(WAITING, model=ECHO))
            wait_for(lambda: staying.open_sequences + stopping.open_sequences == 20)
            assert sorted(staying.asked + stopping.asked) == sorted(WAITING)
            assert staying.asked and stopping.asked
        staying.may_finish.set()
        # This is sooner than the leases would run out.
        batch = wait(other.sdk(), batch, seconds=batch_queue.LEASE_SECONDS * 0.7)
        assert list(read_results(other.sdk(), batch)[0]) == WAITING
        assert other.asked == []


def test_a_long_request_keeps_its_lease(sqlite, monkeypatch):
    monkeypatch.setattr(batch_queue, "LEASE_SECONDS", 2)
    with light_replica(sqlite) as replica:
        batch = submit(replica.sdk(), chat_file(["wait"]))
        wait_for(lambda: replica.open_sequences)
        time.sleep(2.5)
        assert replica.storage.store.queue.claim(batch.id, 1) == []


def test_online_requests_leave_a_batch_only_the_idle_slots_and_are_never_refused_for_it(sqlite):
    with light_replica(sqlite, slots=2, max_queue=0) as replica, ThreadPoolExecutor() as threads:
        sdk = replica.sdk()
        online = [threads.submit(replica.http.post, CHAT, json=saying("wait online")) for _ in range(2)]
        wait_for(lambda: replica.open_sequences == 2)
        refusal(replica.http.post(CHAT, json=saying("Hi")), 429)
        batch = wait(sdk, submit(sdk, chat_file(WAITING)), lambda batch: batch.status == "in_progress")
        time.sleep(0.5)
        assert replica.open_sequences == 2
        replica.may_finish.set()
        assert [each.result().status_code for each in online] == [200, 200]
        wait(sdk, batch)

        replica.may_finish.clear()
        submit(sdk, chat_file(WAITING))
        wait_for(lambda: replica.open_sequences == 3)
        assert replica.http.post(CHAT, json=saying("Hi")).status_code == 200


def test_one_keys_large_batch_does_not_keep_out_anothers(sqlite):
    with light_replica(sqlite, slots=1, api_keys=("ann", "bob")) as replica:
        ann, bob = replica.sdk("ann"), replica.sdk("bob")
        large = submit(ann, chat_file(map(str, range(1000))))
        wait(bob, submit(bob, chat_file("ab")))
        assert ann.batches.retrieve(large.id).status == "in_progress"


def test_a_batch_of_responses_can_be_continued_online(replica):
    sdk = replica.sdk()
    batch = wait(
        sdk,
        submit(
            sdk,
            line("a", {"input": "one"}, RESPONSES) + line("b", {"input": "two", "background": True}, RESPONSES),
            RESPONSES,
        ),
    )
    answers, errors = read_results(sdk, batch)
    assert errors["b"]["response"]["body"]["error"]["param"] == "background"
    assert batch.usage.total_tokens == 12
    following = sdk.responses.create(input="two", previous_response_id=answers["a"]["response"]["body"]["id"])
    assert json.loads(following.output_text)[0] == "user: one"


def test_bad_input_is_named(replica):
    files = {purpose: replica.sdk().files.create(file=b"", purpose=purpose).id for purpose in ("batch", "vision")}
    for fields, status in (
        ({"input_file_id": "file-\0"}, 404),
        ({"input_file_id": files["vision"]}, 400),
        ({"endpoint": "/v1/embeddings"}, 400),
        ({"completion_window": "1h"}, 400),
        ({"metadata": {str(number): "" for number in range(17)}}, 400),
    ):
        body = {"input_file_id": files["batch"], "endpoint": CHAT, "completion_window": "24h", **fields}
        assert [refusal(replica.http.post("/v1/batches", json=body), status)["param"]] == list(fields)


@pytest.fixture
def bare(store, monkeypatch):
    """A store with a new batch and no runner. Every lease runs out at once, as that of a frozen replica does."""
    monkeypatch.setattr(batch_queue, "LEASE_SECONDS", 0)
    bare, content = Store(store), chat_file("abc")
    file = bare.files.upload("", "requests.jsonl", "batch", [content], len(content), None)
    yield bare, bare.batches.create("", NewBatch(file.id, CHAT, ECHO)).id
    bare.database.close()


def test_a_request_that_ran_twice_gets_one_result(bare):
    store, batch_id = bare
    take_a_step(store, [ECHO])
    first, second = store.queue.claim(batch_id, 3), store.queue.claim(batch_id, 3)
    assert first == second
    for requests, text in ((first[:2], b"first\n"), (second, b"second\n"), (first, b"late\n")):
        store.queue.finish(batch_id, [Result(each.line, False, text, Counter(input_tokens=1)) for each in requests])
    take_a_step(store, [ECHO])
    batch = store.batches.get("", batch_id)
    assert (batch.status, batch.completed, batch.input_tokens) == ("completed", 3, 3)
    assert sorted(b"".join(store.files.read(batch.output_file_id)).split()) == [b"first", b"first", b"second"]
    with store.database.reading() as connection:
        assert connection.execute(select(batch_results)).all() == []


def test_a_step_that_was_taken_over_or_cancelled_can_write_nothing(bare):
    store, batch_id = bare
    stale, cancelled = store.take_step(), store.take_step()
    store.batches.cancel("", batch_id)
    for step in (stale, cancelled):
        with pytest.raises(LeaseLost):
            step.start(ECHO, 3)
    take_a_step(store, [ECHO])
    assert store.batches.get("", batch_id).status == "cancelled"
