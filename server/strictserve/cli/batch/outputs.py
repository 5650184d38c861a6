"""A job's output: the results file alone, or a table that is made from one.

A table has no place for digests, and people open it and save it again. So its results file stays the record.
"""

import itertools
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

from strictserve.cli.batch.columns import Result, task_columns
from strictserve.cli.batch.csv_outputs import SEPARATORS, CsvTable
from strictserve.cli.batch.inputs import Inputs, Line
from strictserve.cli.batch.results import Results, holds_rows, progress_file
from strictserve.core.errors import StartError

RAY_JOB_FILE = "_job.json"

_NEVER_WRITTEN = (".xlsx", ".xlsm", ".xls")


class Table(Protocol):
    path: Path
    is_behind: bool
    """Whether only `write` can bring the file up to date."""

    def catch_up(self, results: Iterable[Result]) -> bool:
        """False if the file holds anything that we did not write."""

    def append(self, rows: Sequence[tuple[Line, Result]]) -> None: ...

    def write(self, path: Path, results: Iterable[Result]) -> None: ...


class Output:
    def __init__(self, results: Results, table: Table | None) -> None:
        self.results, self._table = results, table
        self._state: tuple[int, ...] | None = None
        if table:
            self._open(table)

    def save(self, lines: list[Line], entries: list[Result], model: str | None) -> None:
        appended = self.results.save(lines, entries, model)
        # A table that someone has saved or deleted during the run is left alone until its end.
        if self._table and self._state == _state_of(self._table.path):
            self._table.append(appended)
            self._state = _state_of(self._table.path)

    def finish(self) -> None:
        has_replaced = self.results.finish()
        if not (table := self._table):
            return
        is_changed = self._state != _state_of(table.path)
        if is_changed and table.path.exists():
            self._set_aside(table)
        if has_replaced or is_changed:
            self._rewrite(table)
        if table.is_behind and self.results.count:  # That may have shown just now.
            self._rewrite(table)

    def _open(self, table: Table) -> None:
        if self.results.count and not table.path.exists():
            record = self.results.path
            _say(f"Rebuilding {table.path} from {record}. To start again instead, delete both files.")
        if not table.catch_up(self.results.rows()):
            if not self.results.count:
                raise StartError(
                    f"{table.path} is not a result of this input, schema and options, or {self.results.path} has been "
                    "deleted. Nothing was changed. Choose another --output."
                )
            self._set_aside(table)
            table.catch_up(self.results.rows())
        self._state = _state_of(table.path)

    def _set_aside(self, table: Table) -> None:
        """It may hold someone's corrections."""
        path = table.path
        names = (path.with_stem(f"{path.stem}.edited{number or ''}") for number in itertools.count())
        kept = next(name for name in names if not name.exists())
        path.rename(kept)
        _say(f"{path} has been edited or saved again. It is now {kept}, and is rebuilt from {self.results.path}.")

    def _rewrite(self, table: Table) -> None:
        target = table.path.resolve()
        draft = target.with_name(f".{target.name}.new")
        try:
            draft.touch()
            shutil.copymode(target if target.exists() else self.results.path, draft)
            table.write(draft, self.results.rows())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def open_output(
    path: Path, inputs: Inputs, task: dict[str, Any], retry_errors: bool, is_folder: bool
) -> Iterator[Output]:
    """A folder gets one Parquet file. Raises StartError."""
    try:
        if is_folder:
            path.mkdir(exist_ok=True)
        record, table = _files(path, inputs, task)
        is_new = not record.exists()
        with closing(Results(record, task, retry_errors)) as results:
            try:
                results.resume(inputs)
                output = Output(results, table)
            except StartError:
                if is_new:
                    record.unlink()
                raise
            try:
                yield output
            finally:
                output.finish()
    except OSError as error:
        raise StartError(f"cannot write {error.filename or path}: {error.strerror or error}") from None


def _files(path: Path, inputs: Inputs, task: dict[str, Any]) -> tuple[Path, Table | None]:
    if path.exists() and inputs.path.exists() and path.samefile(inputs.path):
        raise StartError(f"{path} is the input, so it is not a result of this input. Choose another --output.")
    if path.is_dir():
        if (path / RAY_JOB_FILE).exists():
            raise StartError(f"{path} holds a job that Ray ran on Parquet. It goes on only with --ray.")
        # Readers of a folder of Parquet pass over names that start with an underscore.
        path, record = path / "results.parquet", path / "_results.progress"
    elif path.exists() and not path.is_file():
        raise StartError(f"{path} must be a plain file, since a run reads it to pick up where it stopped.")
    else:
        record = progress_file(path)
    suffix = path.suffix.lower()
    if holds_rows(path) or suffix not in (*SEPARATORS, ".parquet", *_NEVER_WRITTEN):
        return path, None
    if suffix in _NEVER_WRITTEN:
        raise StartError(f"a {suffix} file cannot be written. Let --output end in .csv, .tsv, .parquet or .jsonl.")
    if suffix in SEPARATORS:
        return record, CsvTable(path, inputs, task_columns(task))
    if inputs.parquet and path.resolve().is_relative_to(inputs.path.resolve()):
        raise StartError(f"{path} would become a part of the input. Choose an --output outside {inputs.path}.")
    from strictserve.cli.batch.parquet_outputs import ParquetTable

    return record, ParquetTable(path, inputs, task_columns(task))


def _state_of(path: Path) -> tuple[int, ...] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _say(text: str) -> None:
    print(text, file=sys.stderr)
