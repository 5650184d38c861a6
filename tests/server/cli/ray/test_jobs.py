"""The parts of a job on Ray that need neither Ray nor an engine. tests/e2e/ray runs the whole."""

import shutil
from pathlib import Path

import pyarrow.parquet
import pytest

from strictserve.cli.batch.columns import task_columns
from strictserve.cli.batch.parquet_inputs import ParquetSource
from strictserve.cli.batch.parquet_outputs import with_results
from strictserve.cli.ray.job_folder import JobFolder
from strictserve.cli.ray.placement import Placement
from strictserve.core.errors import StartError

TASK = {"model": "first-model", "schema": {"properties": {"error": {"type": "string"}}}, "max_tokens": 9}


@pytest.mark.parametrize(
    ("nodes", "actors", "gpus", "planned"),
    [
        ([{"CPU": 3}], None, None, (1, 2, 0)),
        ([{"CPU": 2}], 2, None, (2, 0.5, 0)),
        ([{}, {"CPU": 16}, {"CPU": 9}], 4, None, (4, 4, 0)),
        ([{}, {"CPU": 64, "GPU": 8}], None, None, (8, 1, 1)),
        ([{"CPU": 8, "GPU": 3}] * 2, None, 2, (2, 1, 2)),
        ([{}], 8, 1, (8, 1, 1)),
    ],
)
def test_actors_fill_the_cluster_but_leave_room_to_read_and_write(nodes, actors, gpus, planned):
    assert Placement.plan(nodes, actors, gpus) == Placement(*planned)


def test_a_cluster_without_the_gpus_is_refused():
    with pytest.raises(StartError, match="no node of the cluster has 2 GPUs"):
        Placement.plan([{"CPU": 8, "GPU": 1}], None, 2)


def write_input(name, rows):
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a"] * rows}), f"in/{name}.parquet", row_group_size=2)


def open_folder(output="out", field=None, retry_errors=False, **changes):
    return JobFolder(Path(output), ParquetSource(Path("in")), TASK | changes, field, retry_errors)


@pytest.fixture
def begun(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    write_input("b", 3)
    open_folder(model="misspelt")
    folder = open_folder()
    Path(folder.checkpoints).mkdir(parents=True)
    results = [{"value": {"error": "A field of that name"}}, {"error": {"message": "Cut"}}]
    part = with_results(pyarrow.table({"text": ["a", "a"]}), results, task_columns(TASK))
    pyarrow.parquet.write_table(part, "out/part.parquet")
    return folder


def test_a_job_goes_on_with_added_files_numbered_last(begun):
    write_input("a", 1)
    folder = open_folder(retry_errors=True, max_tokens=50)
    assert folder.checkpoints == begun.checkpoints == open_folder(max_tokens=50).checkpoints
    assert {Path(path).stem: lines for path, lines in folder.first_lines.items()} == {"b": [1, 3], "a": [4]}
    wider = with_results(pyarrow.table({"text": ["a"], "more": [1]}), [{"value": {}}], task_columns(TASK))
    pyarrow.parquet.write_table(wider, "out/wider.parquet")
    assert folder.tally() == (3, {f"{folder.path}/part.parquet": 1})


def test_a_deleted_output_starts_again(begun):
    shutil.rmtree("out")
    assert open_folder().checkpoints != begun.checkpoints


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": "second-model"}, "from the model 'first-model'"),
        ({"instructions": "Other"}, "not a result of this schema and options"),
        ({"field": "other"}, "not a result of this schema and options"),
        ({"max_tokens": 50}, "only --retry-errors may change"),
        ({"output": "in/out"}, "a part of the input"),
        ({"output": "."}, "holds other files"),
    ],
)
def test_another_job_never_goes_on_in_the_folder(begun, changes, cause):
    with pytest.raises(StartError, match=cause):
        open_folder(**changes)


def test_checkpoints_that_no_longer_fit_stop_the_job(begun):
    write_input("b", 4)
    with pytest.raises(StartError, match=r"b\.parquet has changed"):
        open_folder()
    shutil.rmtree("out.progress")
    with pytest.raises(StartError, match="are missing"):
        open_folder()
