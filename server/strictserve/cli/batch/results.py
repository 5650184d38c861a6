"""The results file, which is also the record of how far a run has come. A table is written beside one."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from strictserve.cli.batch.columns import Column, TableLayout
from strictserve.cli.batch.inputs import Line
from strictserve.core.errors import StartError

_ROW_START = b'{"line": '
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_NEVER_WRITTEN = (".xlsx", ".xlsm", ".xls", ".parquet")


class Results:
    """A row has a digest of its input and of the task, so that a run goes on only with results of its own."""

    def __init__(self, file: BinaryIO, task: dict[str, Any], name: Path) -> None:
        """`name` is the output, as the user knows it."""
        self._name = name
        self.done = 0
        self.failed = 0
        self._file = file
        # What is not set stays out, so that a later option leaves earlier digests as they are.
        self._task = hashlib.sha256(json.dumps({name: task[name] for name in sorted(task) if task[name]}).encode())

    def resume(self, lines: Sequence[Line]) -> None:
        self._file.seek(0)
        for row in self._file:
            result = None
            with suppress(ValueError):
                result = json.loads(row)
            if result is None and not row.endswith(b"\n") and row.startswith(_ROW_START[: len(row)]):
                self._file.truncate(self._file.tell() - len(row))  # The run was ended in the middle of this row.
                return
            if result is None and not row.strip():
                continue
            digest = result.get("digest") if isinstance(result, dict) else None
            if self.done == len(lines) or digest != self._digest(lines[self.done]):
                raise StartError(
                    f"row {self.done + 1} of {self._name} is not a result of this input, schema and options. "
                    "Choose another --output, or delete that file."
                )
            self._record(lines[self.done], result or {})
            if not row.endswith(b"\n"):
                self._file.write(b"\n")

    def append(self, lines: Sequence[Line], results: Sequence[dict[str, Any]]) -> None:
        for line, result in zip(lines, results, strict=True):
            named = {} if line.id is None else {"id": line.id}
            row = {"line": line.number, **named, **result, "digest": self._digest(line)}
            self._file.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
            self._record(line, result)
        self._file.flush()
        os.fsync(self._file.fileno())

    def _record(self, line: Line, result: dict[str, Any]) -> None:
        self.done += 1
        self.failed += "error" in result

    def _digest(self, line: Line) -> str:
        digest = self._task.copy()
        digest.update(json.dumps([line.id, line.text]).encode())
        return digest.hexdigest()[:16]


class TableResults(Results):
    """A table has no place for digests, so the results file stays the record, and the table follows it."""

    def __init__(self, file: BinaryIO, task: dict[str, Any], table: BinaryIO, layout: TableLayout) -> None:
        super().__init__(file, task, Path(table.name))
        self._table, self._layout = table, layout
        self._unwritten = [layout.header()]

    def resume(self, lines: Sequence[Line]) -> None:
        self._table.seek(0)
        if not (written := self._table.read()):
            self._file.truncate(0)  # To delete the table is to start again.
        super().resume(lines)
        if not (whole := b"".join(self._unwritten)).startswith(written):
            kept = f" The results so far are in {self._file.name}." * bool(self.done)
            raise StartError(
                f"{self._name} is not a result of this input, schema and options, or it has been edited. "
                f"Choose another --output, or delete that file.{kept}"
            )
        self._unwritten = [whole[len(written) :]]
        self._write()

    def append(self, lines: Sequence[Line], results: Sequence[dict[str, Any]]) -> None:
        super().append(lines, results)
        self._write()

    def _record(self, line: Line, result: dict[str, Any]) -> None:
        super()._record(line, result)
        self._unwritten.append(self._layout.row(line, result))

    def _write(self) -> None:
        self._table.writelines(self._unwritten)
        self._table.flush()
        self._unwritten = []


@contextmanager
def open_results(
    path: Path, lines: Sequence[Line], task: dict[str, Any], columns: Sequence[Column]
) -> Iterator[Results]:
    """`columns` are what a table adds to the input's own."""
    suffix = path.suffix.lower()
    if path.exists() and not path.is_file():
        raise StartError(f"{path} must be a plain file, since a run reads it to pick up where it stopped.")
    if suffix in _NEVER_WRITTEN and not path.exists():
        raise StartError(f"a {suffix} file cannot be written. Let --output end in .csv, .tsv or .jsonl.")
    try:
        with ExitStack() as files:
            file = files.enter_context(path.open("a+b"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.seek(0)
            # Version 0.1 wrote JSON Lines under any name, and such a file goes on as it began.
            if suffix in _SEPARATORS and file.read(len(_ROW_START)) != _ROW_START:
                record = files.enter_context(path.with_name(f"{path.name}.progress").open("a+b"))
                results: Results = TableResults(record, task, file, TableLayout(lines, columns, _SEPARATORS[suffix]))
            else:
                results = Results(file, task, path)
            results.resume(lines)
            yield results
    except BlockingIOError:
        raise StartError(f"another run is writing {path}.") from None
    except OSError as error:
        raise StartError(f"cannot write {path}: {error.strerror}") from None
