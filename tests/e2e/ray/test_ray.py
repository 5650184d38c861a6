"""`strictserve extract --ray` and `Extractor` on a local cluster, with real engines. `make test-ray` runs these."""

import json
import signal
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import jsonschema
import psutil
import pyarrow.parquet
import pytest

from strictserve.cli.batch.results import read_results
from tests.support.calls import closed
from tests.support.models import MODEL
from tests.support.servers import SMALL_MEMORY, run

ENGINE_FLAGS = ["--dtype", "float32", "--max-model-len", "256", *SMALL_MEMORY]
SCHEMA = closed(city={"type": "string", "x-verbatim": True})
CITIES = ["Oslo", "Rome", "Paris", "Berlin"]
_PATIENCE_SECONDS = 900


def write_rows(path, numbers):
    texts = [f"Guest {number} lives in {CITIES[number % 4]}." if number != 5 else None for number in numbers]
    pyarrow.parquet.write_table(pyarrow.table({"id": list(numbers), "text": texts}), path, row_group_size=50)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    Path("schema.json").write_text(json.dumps(SCHEMA))


@contextmanager
def extract(*flags):
    command = [str(Path(sys.executable).with_name("strictserve")), "extract", *flags, "--schema", "schema.json"]
    with run([*command, "--ray", "--model", MODEL, *ENGINE_FLAGS], Path("log")) as process:
        yield process


def finished(process):
    status = process.wait(_PATIENCE_SECONDS)
    return status, Path("log").read_text()[-4000:]


def descendants(process, title):
    found = []
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [child] * (title in " ".join(child.cmdline()))
    return found


def working_actors(process):
    """An actor starts a worker process for its first request, so these hold rows."""
    return [actor for actor in descendants(process, "ray::MapWorker") if descendants(actor, "strictserve.workers")]


def wait_for(process, condition):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, Path("log").read_text()[-4000:]
        time.sleep(0.2)


def test_every_row_is_written_once_though_an_actor_is_killed():
    Path("in").mkdir()
    write_rows("in/a.parquet", range(100))
    write_rows("in/b.parquet", range(100, 160))
    with extract("in", "-o", "out", "--actors", "2") as process:
        wait_for(process, lambda: len(descendants(process, "ray::MapWorker")) == 2 and working_actors(process))
        victim = working_actors(process)[0]
        sockets = [each for child in psutil.Process(process.pid).children() for each in child.net_connections("tcp")]
        assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} - {"::1"} == {"127.0.0.1"}
        engine = victim.children(recursive=True)
        victim.send_signal(signal.SIGKILL)
        status, log = finished(process)
    assert status == 1 and "159 values and 1 errors" in log, log
    assert not [each for each in engine if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    rows = sorted(pyarrow.parquet.read_table("out").to_pylist(), key=lambda row: row["id"])
    assert [(row["id"], json.loads(row["result"])["line"]) for row in rows] == [(at, at + 1) for at in range(160)]
    assert rows.pop(5)["error"] == "Row 6 has no text under 'text'."
    for row in rows:
        jsonschema.validate(json.loads(row["result"])["value"], SCHEMA)
        assert row["city"] in row["text"]


def test_a_job_goes_on_from_its_checkpoints_and_redoes_its_failed_rows():
    Path("in").mkdir()
    texts = ["Oslo", "Llanfairpwllgwyngyllgogerychwyrndrobwllllantysiliogogogoch"]
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), "in/b.parquet")
    with extract("in", "--max-tokens", "14") as process:
        status, log = finished(process)
    assert status == 1 and "1 values and 1 errors" in log, log

    pyarrow.parquet.write_table(pyarrow.table({"text": ["Rome"]}), "in/a.parquet")
    with extract("in", "--max-tokens", "60", "--retry-errors") as process:
        status, log = finished(process)
    assert status == 0, log
    rows = sorted(read_results(Path("in.results.parquet")), key=lambda row: row["line"])
    made = [(row["value"]["city"], row["limits"]["max_tokens"]) for row in rows]
    assert made == [(texts[0], 14), (texts[1], 60), ("Rome", 60)]


def test_any_other_file_gives_its_results_in_order():
    Path("in.csv").write_text("\n".join(["text", *CITIES * 3]))
    with extract("in.csv", "-o", "out.csv") as process:
        status, log = finished(process)
    assert status == 0, log
    assert [(row["value"]["city"], row["model"]) for row in read_results(Path("out.csv"))] == [
        (city, MODEL) for city in CITIES * 3
    ]


def test_the_callable_works_in_a_users_own_pipeline():
    program = f"""
from strictserve.cli.ray.cluster import connect
from strictserve.ray import Extractor

with connect({{}}, None, None):  # A cluster on loopback.
    import ray.data

    rows = ray.data.from_items([{{"note": city}} for city in {CITIES}]).map_batches(
        Extractor,
        fn_constructor_kwargs=dict(model={MODEL!r}, schema={SCHEMA}, field="note", engine_flags={ENGINE_FLAGS}),
        batch_size=4,
        compute=ray.data.ActorPoolStrategy(size=1),
    )
    print("Cities:", sorted(row["city"] for row in rows.take_all()))
"""
    with run([sys.executable, "-c", program], Path("log")) as process:
        status, log = finished(process)
    assert status == 0 and f"Cities: {sorted(CITIES)}" in Path("log").read_text(), log
