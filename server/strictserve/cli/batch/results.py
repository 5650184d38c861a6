"""The results file, which is also the record of how far a job has come: a row of JSON for each input, in order."""

import fcntl
import hashlib
import json
import os
import shutil
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import islice, product
from pathlib import Path
from typing import Any, BinaryIO

from strictserve.cli.batch.columns import Result
from strictserve.cli.batch.inputs import Inputs, Line, is_parquet, reading
from strictserve.core.errors import StartError

ROW_START = b'{"line": '
LIMITS = ("close_on_limit", "max_tokens", "split")
"""The options that may differ when failed rows are sent again."""

_SECONDS_BETWEEN_SYNCS = 1
_MOST_TOKENS_SEARCHED = 16_384
# A row that was misread or corrected fits no limits, so a few rows are tried.
_ROWS_SEARCHED = 3


def task_digest(task: dict[str, Any]) -> "hashlib._Hash":
    return hashlib.sha256(_task_bytes(task))


def _task_bytes(task: dict[str, Any]) -> bytes:
    # What is not set stays out, so that a new option leaves earlier digests as they are.
    return json.dumps({name: task[name] for name in sorted(task) if task[name]}).encode()


def limits_of(task: dict[str, Any]) -> dict[str, Any]:
    return {name: task[name] for name in LIMITS if task.get(name)}


def progress_file(table: Path) -> Path:
    return table.with_name(f"{table.name}.progress")


def read_results(path: Path) -> Iterator[Result]:
    """The rows of any output of `extract`. Those of a folder that Ray wrote are in no order. Raises StartError."""
    with reading(path):
        if is_parquet(path) and not holds_rows(path):
            from strictserve.cli.batch.parquet_outputs import read_parquet_results

            yield from read_parquet_results(path)
            return
        if path.suffix.lower() in (".csv", ".tsv") and not holds_rows(path):
            if not progress_file(path).exists():
                raise StartError(f"the results behind {path} are in {progress_file(path)}, which is missing.")
            path = progress_file(path)
        for number, row in enumerate(_rows(path), 1):
            if not (isinstance(row, dict) and "line" in row and ("value" in row or "error" in row)):
                raise StartError(f"row {number} of {path} is not a result of `strictserve extract`.")
            yield row


def holds_rows(path: Path) -> bool:
    """The first release wrote JSON Lines under any name, and such a file goes on as it began."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(ROW_START)) == ROW_START


class Results:
    """A row has a digest of its input and its task, so that a job goes on only with results of its own.

    A row that is done again goes to a side file first, which is merged in when the run ends, or when the next starts.
    Raises StartError, and OSError if a file cannot be written.
    """

    def __init__(self, path: Path, task: dict[str, Any], retry_errors: bool) -> None:
        self.path = path
        self.count = 0
        self.failed = 0
        self.to_redo = 0
        self.model: str | None = None
        self._task, self._limits, self._retry_errors = task, limits_of(task), retry_errors
        self._digests: dict[tuple[Any, ...], hashlib._Hash] = {}
        self._unstated_limits: dict[str, Any] = {}
        self._searches_left = _ROWS_SEARCHED
        self._misread: set[int] = set()
        self._redoing = deque[tuple[int, bool]]()
        self._synced_at = 0.0
        self._files = ExitStack()
        self._redone_path = path.with_name(f".{path.name}.redone")
        self._redone: BinaryIO | None = None
        self._file = self._lock(path)

    def close(self) -> None:
        self._files.close()

    def resume(self, inputs: Inputs) -> None:
        """Checks the rows that are there, and counts them."""
        self._merge_redone()
        lines, seen_limits, matched = iter(inputs), list[dict[str, Any]](), 0
        for index, row in enumerate(_rows(self.path)):
            line = next(lines, None)
            if line is None or not isinstance(row, dict) or "digest" not in row:
                raise self._not_ours(index)
            is_same_line, is_retried = row.get("line") == line.number, self._retry_errors and "error" in row
            if (limits := self._limits_behind(row, line)) is not None:
                matched += 1
                seen_limits += [limits] * (limits not in seen_limits)
            elif not (is_same_line and is_retried):  # A failed row's input may have been corrected.
                # A row without a model is from a release that misread some cells and pages.
                if not (is_same_line and inputs.is_interpreted and "model" not in row):
                    raise self._not_ours(index)
                self._misread.add(index)
            self.count += 1
            self.failed += "error" in row
            self.to_redo += is_retried or index in self._misread
            self.model = self.model or row.get("model")
        if self._misread and not matched:
            raise self._not_ours(0)
        if seen_limits and self._limits not in seen_limits and not self._retry_errors:
            raise self._not_ours(0, "It was made under other limits, which only --retry-errors may change. ")
        if self.model and self._task.get("model") not in (None, self.model):
            raise StartError(f"the results in {self.path} are from the model {self.model!r}. Choose another --output.")
        self._mend_last_row()

    def rows(self) -> Iterator[Result]:
        return islice(_rows(self.path), self.count)

    def pending(self, inputs: Inputs) -> Iterator[Line]:
        """The lines to send. `save` must get them in this order."""
        if not self.to_redo:
            yield from islice(inputs, self.count, None) if self.count < inputs.count else ()
            return
        lines = iter(inputs)
        for index, (row, line) in enumerate(zip(self.rows(), lines, strict=False)):
            if index in self._misread or (self._retry_errors and "error" in row):
                self._redoing.append((index, "error" in row))
                yield line
        yield from lines

    def save(self, lines: Sequence[Line], entries: Sequence[Result], model: str | None) -> list[tuple[Line, Result]]:
        """Returns the rows that were appended, and not done again."""
        appended = []
        for line, entry in zip(lines, entries, strict=True):
            row = result_row(line, entry, model, self._limits)
            row["digest"] = self._digest(line, self._limits, model=None)
            if self._redoing:
                index, had_failed = self._redoing.popleft()
                self._redone = self._redone or self._files.enter_context(self._create_beside(self._redone_path))
                self._redone.write(_encoded([index, row]))
                self.failed -= had_failed
            else:
                self._file.write(_encoded(row))
                self.count += 1
                appended.append((line, row))
            self.failed += "error" in row
        self._flush(to_disk=time.monotonic() - self._synced_at > _SECONDS_BETWEEN_SYNCS)
        return appended

    def finish(self) -> bool:
        """Returns whether rows have been replaced."""
        self._flush(to_disk=True)
        return self._merge_redone()

    def _lock(self, path: Path) -> BinaryIO:
        file = self._files.enter_context(path.open("a+b"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise StartError(f"another run is writing {self.path}.") from None
        return file

    def _create_beside(self, path: Path) -> BinaryIO:
        file = path.open("wb")
        shutil.copymode(self.path, path)
        return file

    def _flush(self, to_disk: bool) -> None:
        for file in filter(None, (self._file, self._redone)):
            file.flush()
            if to_disk:
                os.fsync(file.fileno())
                self._synced_at = time.monotonic()

    def _merge_redone(self) -> bool:
        if not self._redone_path.exists():
            return False
        target = self.path.resolve()
        merged_path = target.with_name(f".{target.name}.merged")
        with self._create_beside(merged_path) as merged, self.path.open("rb") as old:
            rows, position = (row for row in old if row.strip()), 0
            # What follows a line that a crash has damaged is simply sent again.
            with closing(_rows(self._redone_path)) as redone, suppress(TypeError):
                for index, row in redone:
                    merged.writelines(islice(rows, index - position))
                    if next(rows, None):
                        merged.write(_encoded(row))
                    position = index + 1
            merged.writelines(rows)
            merged.flush()
            os.fsync(merged.fileno())
        self._file = self._lock(merged_path)
        merged_path.replace(target)
        self._redone_path.unlink()
        self._redone = None
        return True

    def _mend_last_row(self) -> None:
        """A run may have been ended in the middle of a row."""
        size = self._file.seek(0, os.SEEK_END)
        if not size or os.pread(self._file.fileno(), 1, size - 1) == b"\n":
            return
        with self.path.open("rb") as file:
            (last,) = deque(file, maxlen=1)
        if _parsed(last) is None:
            self._file.truncate(size - len(last))
        else:
            self._file.write(b"\n")
            self._file.flush()

    def _limits_behind(self, row: Result, line: Line) -> dict[str, Any] | None:
        """The limits that the row was made under, or None if it is no result of this line and task."""
        if "model" in row:
            limits = row.get("limits", {})
            return limits if row["digest"] == self._digest(line, limits, model=None) else None
        # Earlier releases put --model and the limits into the digest, and stated neither.
        model = self._task.get("model")
        for limits in (self._unstated_limits, self._limits):
            if row["digest"] == self._digest(line, limits, model):
                self._unstated_limits, self._searches_left = limits, 0
                return limits
        if not self._searches_left:
            return None
        self._searches_left -= 1
        if (found := _search_limits(self._task, line, row["digest"])) is not None:
            self._unstated_limits, self._searches_left = found, 0
        return found

    def _digest(self, line: Line, limits: dict[str, Any], model: str | None) -> str:
        if (key := (model, *limits.items())) not in self._digests:
            self._digests[key] = task_digest(self._task | dict.fromkeys(LIMITS) | limits | {"model": model})
        digest = self._digests[key].copy()
        digest.update(_line_bytes(line))
        return digest.hexdigest()[:16]

    def _not_ours(self, index: int, cause: str = "") -> StartError:
        return StartError(
            f"row {index + 1} of {self.path} is not a result of this input, schema and options. "
            f"{cause}Nothing was changed. Choose another --output, or move that file away to start again."
        )


def _search_limits(task: dict[str, Any], line: Line, wanted: str) -> dict[str, Any] | None:
    """Tries every set of limits against a digest. What precedes `max_tokens` is hashed only once."""
    ending, placeholder = _line_bytes(line), "\0max_tokens"
    for closes, splits in product((None, True), repeat=2):
        limited = task | {"close_on_limit": closes, "max_tokens": None, "split": splits}
        if hashlib.sha256(_task_bytes(limited) + ending).hexdigest()[:16] == wanted:
            return limits_of(limited)
        head, _, tail = _task_bytes(limited | {"max_tokens": placeholder}).partition(json.dumps(placeholder).encode())
        start = hashlib.sha256(head)
        for tokens in range(1, _MOST_TOKENS_SEARCHED + 1):
            digest = start.copy()
            digest.update(b"%d%b%b" % (tokens, tail, ending))
            if digest.hexdigest()[:16] == wanted:
                return limits_of(limited | {"max_tokens": tokens})
    return None


def _line_bytes(line: Line) -> bytes:
    return json.dumps([line.id, line.text]).encode()


def result_row(line: Line, entry: Result, model: str | None, limits: dict[str, Any]) -> Result:
    row = {"line": line.number, **({} if line.id is None else {"id": line.id}), **entry, "model": model}
    return row | {"limits": limits} if limits else row


def _rows(path: Path) -> Generator[Any]:
    """None for a line that is not JSON. Blank lines are left out, and so is a last row that was cut short."""
    with path.open("rb") as file:
        for line in file:
            row = _parsed(line)
            is_cut_short = not line.endswith(b"\n") and line.startswith(ROW_START[: len(line)])
            if row is not None or (line.strip() and not is_cut_short):
                yield row


def _parsed(line: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(line)
    return None


def _encoded(row: Any) -> bytes:
    return json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
