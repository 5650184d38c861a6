"""What holds for everything in the store: its tables, its owners, expiry, its limit, and outages."""

import asyncio
import socket
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, text

from strictserve.core.store_settings import StoreSettings
from strictserve.store import database, tables
from strictserve.store.store import Store
from tests.support.batches import CHAT, chat_file, read_results, saying, submit, wait
from tests.support.calls import RESPONSES, answer, refusal, wait_for
from tests.support.light_replica import light_replica


def row_counts(store):
    with store.database.reading() as connection:
        counts = {
            name: connection.scalar(select(func.count()).select_from(table))
            for name, table in tables.metadata.tables.items()
        }
    return {name: count for name, count in counts.items() if count and name != "replicas"}


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_replicas_that_start_together_migrate_to_the_declared_tables(postgresql, sqlite):
    stores = [Store(each) for each in (postgresql, postgresql, postgresql, sqlite)]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda each: each.database.migrate(), stores))
    for each in stores:
        with each.database.reading() as connection:
            assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        each.database.close()


def test_a_key_sees_only_its_own_objects_in_any_order_of_keys(store):
    with light_replica(store, api_keys=("ann", "bob")) as first:
        ann = first.sdk("ann")
        batch, response = wait(ann, submit(ann, chat_file("a"))), ann.responses.create(input="Hi")
    with light_replica(store, api_keys=("bob", "ann")) as second, light_replica(store) as keyless:
        for other in (second.sdk("bob"), keyless.sdk("ann")):
            assert other.files.list().data == other.batches.list().data == []
            for call, wanted in (
                *(
                    (call, batch.output_file_id)
                    for call in (other.files.retrieve, other.files.content, other.files.delete)
                ),
                *((call, batch.id) for call in (other.batches.retrieve, other.batches.cancel)),
                *((call, response.id) for call in (other.responses.retrieve, other.responses.cancel)),
                *((call, response.id) for call in (other.responses.delete, other.responses.input_items.list)),
            ):
                with pytest.raises(openai.NotFoundError):
                    call(wanted)
            with pytest.raises(openai.NotFoundError):
                other.batches.create(input_file_id=batch.input_file_id, endpoint=CHAT, completion_window="24h")
            with pytest.raises(openai.BadRequestError, match="not found"):
                other.responses.create(input="Hi", previous_response_id=response.id)
            with pytest.raises(openai.NotFoundError):
                other.responses.create(input=[{"type": "item_reference", "id": response.output[0].id}])
        ann = second.sdk("ann")
        assert list(read_results(ann, batch)[0]) == ["a"]
        assert ann.responses.retrieve(response.id) == response


def test_files_are_private_and_keep_no_trace_of_what_was_deleted_or_not_stored(sqlite, tmp_path):
    def held():
        return b"".join(path.read_bytes() for path in files_in(tmp_path))

    with light_replica(sqlite, api_keys=("the-key",)) as replica:
        sdk = replica.sdk("the-key")
        sdk.responses.create(input="unstored words", store=False)
        response = sdk.responses.create(input="stored words")
        file = sdk.files.create(file=b"uploaded words", purpose="batch")
        assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in tmp_path.rglob("*")} == {0}
        sdk.files.delete(file.id)
        sdk.responses.delete(response.id)
        sdk.responses.create(input="kept words")
    assert b"kept words" in held()
    assert not any(words in held() for words in (b"stored words", b"uploaded words", b"the-key"))


def test_everything_expires(store, tmp_path, monkeypatch):
    with light_replica(replace(store, retention_seconds=7200)) as replica:
        sdk, kept = replica.sdk(), replica.storage.store
        hour = {"anchor": "created_at", "seconds": 3600}
        batch = wait(sdk, submit(sdk, chat_file("a"), output_expires_after=hour))
        response = sdk.responses.create(input="Hi")
        file = sdk.files.create(file=b"a", purpose="batch", expires_after=hour)
        assert file.expires_at == file.created_at + 3600
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 3602)
        assert [each.id for each in sdk.files.list()] == [batch.input_file_id]
        assert sdk.responses.retrieve(response.id) == response
        monkeypatch.setattr(time, "time", lambda: now() + 86400 + 7202)
        assert sdk.files.list().data == sdk.batches.list().data == []
        refusal(replica.http.get(f"{RESPONSES}/{response.id}"), 404)
        assert row_counts(kept)
        asyncio.run(kept.sweep())
        assert row_counts(kept) == {}
        assert not list(tmp_path.rglob("file-*"))


def test_a_full_store_says_so_and_loses_no_answer(store):
    with light_replica(replace(store, max_bytes=10_000)) as replica:
        sdk = replica.sdk()
        file = sdk.files.create(file=b"a" * 6000, purpose="batch")
        with pytest.raises(
            openai.BadRequestError, match=r"holds 6,000 of its 10,000 bytes.*needs 6,000.*store-max-gib"
        ):
            sdk.files.create(file=b"a" * 6000, purpose="batch")
        sdk.files.delete(file.id)

        assert refusal(replica.http.post(RESPONSES, json={"input": "a" * 6000, "store": True}))["code"] == "store_full"
        unasked = replica.http.post(RESPONSES, json={"input": "a" * 6000})
        assert (answer(unasked)["store"], unasked.headers["x-strictserve-ignored"]) == (False, "store")

        batch = wait(sdk, submit(sdk, chat_file(map(str, range(30)))))
        assert sdk.files.retrieve(batch.output_file_id).bytes > 10_000
        assert len(read_results(sdk, batch)[0]) == 30


def assert_only_the_stores_routes_fail(http):
    for failed in (
        http.get("/v1/files"),
        http.post("/v1/files", files={"file": b"a"}, data={"purpose": "batch"}),
        http.get("/v1/batches"),
        http.post(RESPONSES, json={"input": "Hi", "store": True}),
    ):
        assert (refusal(failed, 503)["code"], failed.headers["retry-after"]) == ("store_unavailable", "5")
    answer(http.post(CHAT, json=saying("Hi")))
    assert answer(http.post(RESPONSES, json={"input": "Hi"}))["store"] is False


def test_an_outage_fails_only_the_stores_routes_and_a_batch_goes_on_after_it(postgres, postgresql):
    texts = [f"wait {number}" for number in range(20)]
    with light_replica(postgresql) as replica:
        batch = submit(replica.sdk(), chat_file(texts))
        wait_for(lambda: replica.open_sequences)
        postgres.stop()
        try:
            replica.may_finish.set()
            assert_only_the_stores_routes_fail(replica.http)
            with light_replica(postgresql) as late:
                assert_only_the_stores_routes_fail(late.http)
        finally:
            postgres.start()
        assert list(read_results(replica.sdk(), wait(replica.sdk(), batch))[0]) == texts


def test_a_store_that_hangs_holds_up_nothing_else(monkeypatch):
    monkeypatch.setattr(database, "CALL_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://test@127.0.0.1:{silent.getsockname()[1]}/store"
        with light_replica(StoreSettings(url)) as replica:
            assert refusal(replica.http.get("/v1/files"), 503)["code"] == "store_unavailable"
            answer(replica.http.post(CHAT, json=saying("Hi")))
            assert answer(replica.http.post(RESPONSES, json={"input": "Hi"}))["store"] is False


@pytest.mark.parametrize("cause", ["not a database", "newer release", "File exists"])
def test_a_file_that_cannot_be_used_is_named_in_the_log_and_left_alone(sqlite, tmp_path, caplog, cause):
    if cause == "File exists":
        (tmp_path / "state").write_text("This is in the way of the folder.")
    elif cause == "not a database":
        (tmp_path / "state").mkdir()
        (tmp_path / "state/store.db").write_text("This is some other file. " * 100)
    else:
        newer = Store(sqlite).database
        with newer.writing() as connection:
            connection.execute(text("UPDATE alembic_version SET version_num = 'later'"))
        newer.close()
    before = {path: path.read_bytes() for path in files_in(tmp_path)}
    with light_replica(sqlite) as replica:
        assert_only_the_stores_routes_fail(replica.http)
    assert cause in caplog.text
    assert {path: path.read_bytes() for path in before} == before


def test_with_no_store_the_routes_that_need_it_say_so():
    with light_replica(None) as replica:
        for method, path in (("GET", "files"), ("POST", "files"), ("GET", "batches"), ("DELETE", "responses/resp_1")):
            assert "--no-store" in refusal(replica.http.request(method, f"/v1/{path}"), 404)["message"]
        for fields in ({"previous_response_id": "resp_1"}, {"background": True}, {"input": [{"id": "msg_1"}]}):
            assert "--no-store" in refusal(replica.http.post(RESPONSES, json={"input": "Hi", **fields}))["message"]
        assert answer(replica.http.post(RESPONSES, json={"input": "Hi", "store": True}))["store"] is False
