"""The two kinds of job on Ray: from Parquet to a folder, and any other, which the command reads and saves itself."""

import dataclasses
import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow

from strictserve.cli.batch.documents import UNREADABLE
from strictserve.cli.batch.inputs import Line, batches, line_reader, reading
from strictserve.cli.batch.job import Work
from strictserve.cli.batch.parquet_inputs import ParquetSource
from strictserve.cli.ray.actors import ROW_ID, LineExtractor, ParquetExtractor, PartRetrier
from strictserve.cli.ray.cluster import Cluster
from strictserve.cli.ray.job_folder import JobFolder, Tally
from strictserve.core.errors import StartError

Connect = Callable[[], AbstractContextManager[Cluster]]

# A file is also a checkpoint, so a job that is killed loses about this share of its rows, and what was in flight.
_FILES_A_JOB = 1000


def run_parquet_job(
    connect: Connect, input: Path | str, output: Path | str, task: dict[str, Any], field: str | None, retry_errors: bool
) -> Tally:
    """The workers read and write the files themselves, so no row passes through this process."""
    with reading(input):
        source = ParquetSource(input)
    if not source.count:
        raise StartError(f"{input} has no rows.")
    line_reader(source.schema.names, field, input)  # A missing column shows now, and not after the engines' start.
    try:
        folder = JobFolder(output, source, task, field, retry_errors)
    except (OSError, pyarrow.ArrowException) as error:
        raise StartError(f"cannot write {output}: {error}") from None
    # A file that a crash has cut short cannot be read until Ray has cleaned up.
    before = None if folder.has_unfinished_writes() else folder.tally()
    is_unfinished = before is None or before.rows != source.count
    is_retried = retry_errors and (before is None or bool(before.failed))
    if is_unfinished or is_retried:
        with connect() as cluster:
            if is_unfinished:
                _extract_parquet(cluster, source, folder)
            if is_retried and (paths := list(folder.tally().failed)):
                _retry_parts(cluster, folder, paths)
    tally = folder.tally()
    if tally.rows != source.count:
        raise StartError(f"{output} has {tally.rows} rows, but {input} has {source.count}. Was a file of it removed?")
    return tally


def _extract_parquet(cluster: Cluster, source: ParquetSource, folder: JobFolder) -> None:
    import ray.data
    from ray.data.checkpoint import CheckpointConfig
    from ray.data.datasource.partitioning import Partitioning

    context = ray.data.DataContext.get_current()
    context.checkpoint_config = CheckpointConfig(
        generated_id_column=ROW_ID,
        checkpoint_path=folder.checkpoints,
        override_filesystem=folder.filesystem,
        delete_checkpoint_on_success=False,  # They let the job go on when files are added to its input.
    )
    # Ray groups its checkpoints by input file, in 200 tasks unless it is told that there are fewer files.
    context.default_hash_shuffle_parallelism = min(context.default_hash_shuffle_parallelism, len(source.files))
    paths = [file.path for file in source.files]
    rows = ray.data.read_parquet(
        paths,
        filesystem=source.filesystem,
        partitioning=None
        if paths == [source.root]
        else Partitioning("hive", source.root, filesystem=source.filesystem),
        merge_schema=True,
        file_extensions=None,
    )
    results = cluster.run_on_actors(rows, ParquetExtractor, source.count, first_lines=folder.first_lines)
    results.write_parquet(
        folder.path, filesystem=folder.filesystem, min_rows_per_file=max(1, source.count // _FILES_A_JOB)
    )
    context.checkpoint_config = None


def _retry_parts(cluster: Cluster, folder: JobFolder, paths: list[str]) -> None:
    import ray.data

    parts = ray.data.from_arrow(pyarrow.table({"path": paths}))
    cluster.run_on_actors(parts, PartRetrier, len(paths), filesystem=folder.filesystem).materialize()


def send_all_to_ray(connect: Connect, model: str, work: Work) -> None:
    """The lines wait in Ray's object store, which spills to disk, and their results come back in order."""
    with connect() as cluster:
        import ray.data

        ray.data.DataContext.get_current().execution_options.preserve_order = True
        blocks = [
            ray.put(pyarrow.table({"line": [pickle.dumps(_self_contained(line)) for line in block]}))
            for block in batches(work.lines, cluster.placement.block_rows(work.total))
        ]
        results = cluster.run_on_actors(ray.data.from_arrow_refs(blocks), LineExtractor, work.total)
        for block in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            done, entries = (list(map(pickle.loads, block[name].to_pylist())) for name in ("line", "entry"))
            work.save(done, entries, model)


def _self_contained(line: Line) -> Line:
    """Another node does not have the picture's file."""
    if not line.picture:
        return line
    try:
        return dataclasses.replace(line, picture=partial(bytes, line.picture()))
    except UNREADABLE as error:
        return dataclasses.replace(line, picture=None, problem=f"{line.id} cannot be read: {error}")
