"""The output folder of a job on Parquet: which job it belongs to, and what it holds so far."""

import itertools
import json
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.compute
import pyarrow.fs

from strictserve.cli.batch.outputs import RAY_JOB_FILE
from strictserve.cli.batch.parquet_inputs import ParquetSource, locate
from strictserve.cli.batch.results import LIMITS, limits_of, task_digest
from strictserve.core.errors import StartError


class Tally(NamedTuple):
    rows: int
    failed: dict[str, int]
    """How many rows have an error, for each file that has some."""


class JobFolder:
    """Ray's checkpoints know a row only by its file and its place. So the folder records the task and the files.

    Raises StartError if the folder belongs to another job.
    """

    def __init__(
        self, location: Path | str, source: ParquetSource, task: dict[str, Any], field: str | None, retry_errors: bool
    ) -> None:
        self._location = location
        self.filesystem, self.path = locate(location)
        if self.filesystem.type_name == source.filesystem.type_name and f"{self.path}/".startswith(f"{source.root}/"):
            raise StartError(f"{location} would become a part of the input. Choose another --output.")
        digest = task_digest(task | dict.fromkeys(LIMITS) | {"model": None, "field": field}).hexdigest()[:16]
        job = self._read()
        # A folder without results starts anew, such as after a first try with a misspelt model.
        if not (job and self._has_parts()):
            job = {"id": uuid.uuid4().hex, "model": task["model"], "digest": digest, "limits": []}
        # Ray's clean-up after a crash searches the whole output folder, so its checkpoints must lie outside.
        self.checkpoints = f"{self.path}.progress/{job['id']}"
        if self._has_parts() and not self._exists(self.checkpoints):
            raise self._refusal(f"its checkpoints in {self.checkpoints} are missing")
        if job["model"] != task["model"]:
            raise self._refusal(f"its results are from the model {job['model']!r}")
        if job["digest"] != digest:
            raise self._refusal("it is not a result of this schema and options")
        if limits_of(task) not in job["limits"]:
            if job["limits"] and not retry_errors:
                raise self._refusal("it was made under other limits, which only --retry-errors may change")
            job["limits"].append(limits_of(task))
        self.first_lines = self._number_rows(source, job.setdefault("files", {}))
        self._write(job)

    def has_unfinished_writes(self) -> bool:
        files = self.filesystem.get_file_info(pyarrow.fs.FileSelector(self.checkpoints, allow_not_found=True))
        return any(".pending." in file.base_name for file in files)

    def tally(self) -> Tally:
        if not self._has_parts():
            return Tally(0, {})
        parts, failed = ParquetSource(self._location), {}
        for part in parts.fragments:
            # The column's name may have a suffix, but its place in a file is always before `overruled` and `result`.
            if count := part.count_rows(filter=pyarrow.compute.field(part.physical_schema.names[-3]).is_valid()):
                failed[part.path] = count
        return Tally(parts.count, failed)

    def _number_rows(self, source: ParquetSource, known: dict[str, Any]) -> dict[str, list[int]]:
        """Files that have been added to the input are numbered after the known ones, and are added to `known`."""
        files = {
            file.path: {"bytes": file.size, "row_groups": [group.num_rows for group in fragment.row_groups]}
            for file, fragment in zip(source.files, source.fragments, strict=True)
        }
        for path, file in known.items():
            if files.get(path) != file:
                raise self._refusal(f"its input {path} has changed, or is not a part of this input")
        known |= files
        first_lines, line = {}, 1
        for path, file in known.items():
            *first_lines[path], line = itertools.accumulate(file["row_groups"], initial=line)
        return first_lines

    def _read(self) -> dict[str, Any] | None:
        if not self._exists(f"{self.path}/{RAY_JOB_FILE}"):
            if any(not file.base_name.startswith(".") for file in self._files()):
                raise self._refusal("it holds other files")
            return None
        with self.filesystem.open_input_stream(f"{self.path}/{RAY_JOB_FILE}") as file:
            return dict(json.loads(file.read()))

    def _write(self, job: dict[str, Any]) -> None:
        self.filesystem.create_dir(self.path)
        draft = f"{self.path}/.{RAY_JOB_FILE}.new"
        with self.filesystem.open_output_stream(draft) as file:
            file.write(json.dumps(job).encode())
        self.filesystem.move(draft, f"{self.path}/{RAY_JOB_FILE}")

    def _files(self) -> list[pyarrow.fs.FileInfo]:
        return list(self.filesystem.get_file_info(pyarrow.fs.FileSelector(self.path, allow_not_found=True)))

    def _has_parts(self) -> bool:
        return any(file.extension == "parquet" for file in self._files())

    def _exists(self, path: str) -> bool:
        return bool(self.filesystem.get_file_info(path).type != pyarrow.fs.FileType.NotFound)

    def _refusal(self, cause: str) -> StartError:
        return StartError(f"the job cannot go on in {self._location}: {cause}. Choose another --output.")
