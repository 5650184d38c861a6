"""The Files API, with the bodies in each place that can hold them."""

import random
import shutil
import socket
from dataclasses import replace

import openai
import pytest
from openai.types import FileObject

from strictserve.api.routes import files
from tests.deploy.programs import require
from tests.support.batches import chat_file, read_results, submit, wait
from tests.support.calls import refusal, wait_for
from tests.support.light_replica import light_replica
from tests.support.servers import free_port, run

FILES = "/v1/files"


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The folder behind a bucket that rclone serves on loopback."""
    require("rclone")
    (folder := tmp_path / "s3/bucket").mkdir(parents=True)
    port = free_port()
    variables = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "secret", "REGION": "us-east-1"}
    variables |= {"ENDPOINT_URL_S3": f"http://127.0.0.1:{port}", "EC2_METADATA_DISABLED": "true"}
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    flags = f"--addr 127.0.0.1:{port} --auth-key test,secret --config /dev/null"
    with run(["rclone", "serve", "s3", str(folder.parent), *flags.split()], tmp_path / "rclone.log"):
        wait_for(is_listening)
        yield folder


def round_trip(sdk):
    content = random.Random(0).randbytes(11 << 20)
    file = sdk.files.create(file=("../é 1.jsonl", content), purpose="batch")
    assert FileObject.model_validate(file.to_dict()) == sdk.files.wait_for_processing(file.id)
    assert (file.filename, file.bytes, file.expires_at - file.created_at) == ("../é 1.jsonl", len(content), 30 * 86400)
    assert sdk.files.content(file.id).content == content
    assert sdk.files.content(sdk.files.create(file=b"", purpose="user_data").id).content == b""
    return file


def test_a_file_comes_back_whole_until_it_is_deleted(replica, tmp_path):
    sdk = replica.sdk()
    file = round_trip(sdk)
    assert sdk.files.delete(file.id).deleted
    for call in (sdk.files.retrieve, sdk.files.content, sdk.files.delete):
        with pytest.raises(openai.NotFoundError):
            call(file.id)
    assert not list(tmp_path.rglob(file.id))


def test_bodies_go_to_s3(sqlite, bucket):
    with light_replica(replace(sqlite, files="s3://bucket/some/prefix")) as replica:
        sdk = replica.sdk()
        file = round_trip(sdk)
        assert (bucket / "some/prefix" / file.id).stat().st_size == file.bytes
        sdk.files.delete(file.id)
        assert not list(bucket.rglob(file.id))
        assert list(read_results(sdk, wait(sdk, submit(sdk, chat_file("ab"))))[0]) == ["a", "b"]
    with light_replica(replace(sqlite, files="s3://no-such-bucket")) as replica:
        refusal(replica.http.post(FILES, files={"file": b"a"}, data={"purpose": "batch"}), 503)


def test_a_lost_body_is_named(sqlite, tmp_path):
    with light_replica(replace(sqlite, files=str(tmp_path / "bodies"))) as replica:
        sdk = replica.sdk()
        file = sdk.files.create(file=chat_file("a"), purpose="batch")
        shutil.rmtree(tmp_path / "bodies")
        assert "--store-files" in refusal(replica.http.get(f"{FILES}/{file.id}/content"), 500)["message"]
        batch = sdk.batches.create(input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h")
        assert wait(sdk, batch).errors.data[0].code == "file_content_missing"


def test_pages_follow_each_other_even_while_their_files_are_deleted(replica):
    sdk = replica.sdk()
    ids = [sdk.files.create(file=b"a", purpose=purpose).id for purpose in ["batch", "vision", "batch"] * 2]
    assert [file.id for file in sdk.files.list(limit=4, order="asc")] == ids
    assert [file.id for file in sdk.files.list(purpose="vision")] == [ids[4], ids[1]]
    assert [sdk.files.delete(file.id).id for file in sdk.files.list(limit=2)] == ids[::-1]


def test_bad_input_is_named_and_stores_nothing(replica, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1 << 20)
    http, batch = replica.http, {"purpose": "batch"}
    multipart = {"content-type": "multipart/form-data; boundary=x"}
    head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    for sent, status, cause in (
        ({"json": batch}, 400, "multipart/form-data"),
        ({"files": {"file": b"a"}}, 400, "purpose"),
        ({"files": {"file": b"a"}, "data": {"purpose": "batch_output"}}, 400, "purpose"),
        ({"files": {"other": b"a"}, "data": batch}, 400, "file is required"),
        ({"files": {"file": b"a"}, "data": {**batch, "expires_after[seconds]": "1"}}, 400, "expires_after.seconds"),
        ({"content": b"no form", "headers": multipart}, 400, "cannot be read"),
        ({"content": head + b"cut short", "headers": multipart}, 400, "file is required"),
        ({"files": {"file": b"a" * ((1 << 20) + 1)}, "data": batch}, 413, "larger than 1 MiB"),
        ({"files": {"file": b"a" * (8 << 20)}, "data": batch}, 413, "larger than 1 MiB"),
        ({"content": iter([head, b"a" * (2 << 20)]), "headers": multipart}, 413, "larger than 1 MiB"),
    ):
        assert cause in refusal(http.post(FILES, **sent), status)["message"]
    for query in ("limit=0", "order=up", "after=%00", "after=batch_1"):
        assert refusal(http.get(f"{FILES}?{query}"))["param"] == query.partition("=")[0]
    refusal(http.get(f"{FILES}/%00"), 404)
    assert http.get(f"{FILES}?purpose=%00").json()["data"] == http.get(FILES).json()["data"] == []
    assert http.post(FILES, files={"file": b"a" * (1 << 20)}, data=batch).is_success
