"""Reads the lines to extract from."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from strictserve.cli.text_files import decode
from strictserve.core.errors import StartError

# Well within the server's limit on a body, however the text is escaped.
_BATCH_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    id: Any = None
    problem: str | None = None
    """Why it cannot be sent."""


def read_inputs(path: Path, field: str | None) -> list[Line]:
    try:
        # Bytes that are not UTF-8 become lone surrogates, and so fail their own line only.
        rows = decode(path.read_bytes(), errors="surrogateescape").split("\n")
    except (OSError, UnicodeError) as error:
        raise StartError(f"cannot read {path}: {error}") from None
    # Once some lines have a text, one without it is a fault, and not a record to send whole.
    field = field or ("text" if any(map(_has_text, rows)) else None)
    lines = [_read_line(number, row, field) for number, row in enumerate(rows, 1) if row.strip()]
    if not lines:
        raise StartError(f"{path} has no lines.")
    if all(line.problem for line in lines):
        raise StartError(f"no line of {path} can be used, and it must be JSON Lines. {lines[0].problem}")
    return lines


def batches(lines: Sequence[Line], most: int) -> Iterator[list[Line]]:
    batch: list[Line] = []
    characters = 0
    for line in lines:
        if batch and (len(batch) == most or characters + len(line.text) > _BATCH_CHARACTERS):
            yield batch
            batch, characters = [], 0
        batch.append(line)
        characters += len(line.text)
    if batch:
        yield batch


def _has_text(row: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(record := json.loads(row.lstrip("\ufeff")), dict) and "text" in record
    return False


def _read_line(number: int, row: str, field: str | None) -> Line:
    try:
        record = json.loads(row.lstrip("\ufeff"))  # Files that were joined keep their marks.
        whole = json.dumps(record, ensure_ascii=False)
        whole.encode()
    except UnicodeError:
        return Line(number, row, problem=f"Line {number} is not valid Unicode. Save the file as UTF-8.")
    except (ValueError, RecursionError) as error:
        return Line(number, row, problem=f"Line {number} is not JSON: {getattr(error, 'msg', error)}.")
    if isinstance(record, str):
        return Line(number, record)
    if not isinstance(record, dict):
        return Line(number, row, problem=f"Line {number} must be a JSON string or object.")
    text = record.get(field) if field else whole
    if not isinstance(text, str):
        return Line(number, row, record.get("id"), f"Line {number} has no text under {field!r}.")
    return Line(number, text, record.get("id"))
