"""The results file, which is also the record of how far a run has come."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from strictserve.cli.batch.inputs import Line
from strictserve.core.errors import StartError

_ROW_START = b'{"line": '


class Results:
    """A row has a digest of its input and of the task, so that a run goes on only with results of its own."""

    def __init__(self, file: BinaryIO, task: dict[str, Any]) -> None:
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
                    f"row {self.done + 1} of {self._file.name} is not a result of this input, schema and options. "
                    "Choose another --output, or delete that file."
                )
            self._count(result or {})
            if not row.endswith(b"\n"):
                self._file.write(b"\n")

    def append(self, lines: Sequence[Line], results: Sequence[dict[str, Any]]) -> None:
        for line, result in zip(lines, results, strict=True):
            named = {} if line.id is None else {"id": line.id}
            row = {"line": line.number, **named, **result, "digest": self._digest(line)}
            self._file.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
            self._count(result)
        self._file.flush()
        os.fsync(self._file.fileno())

    def _count(self, result: dict[str, Any]) -> None:
        self.done += 1
        self.failed += "error" in result

    def _digest(self, line: Line) -> str:
        digest = self._task.copy()
        digest.update(json.dumps([line.id, line.text]).encode())
        return digest.hexdigest()[:16]


@contextmanager
def open_results(path: Path, lines: Sequence[Line], task: dict[str, Any]) -> Iterator[Results]:
    if path.exists() and not path.is_file():
        raise StartError(f"{path} must be a plain file, since a run reads it to pick up where it stopped.")
    try:
        with path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            results = Results(file, task)
            results.resume(lines)
            yield results
    except BlockingIOError:
        raise StartError(f"another run is writing {path}.") from None
    except OSError as error:
        raise StartError(f"cannot write {path}: {error.strerror}") from None
