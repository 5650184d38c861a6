"""Reads the inputs to extract from: JSON Lines, a JSON array, a table, or images and PDFs."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from strictserve.cli.batch.documents import DOCUMENT_SUFFIXES, read_pages
from strictserve.cli.batch.tables import TABLE_SUFFIXES, as_text, find_column, read_table
from strictserve.cli.text_files import decode
from strictserve.core.errors import StartError

# Well within the server's limit on a body, however the text is escaped.
_BATCH_CHARACTERS = 1 << 20
_BATCH_PICTURES = 8


@dataclasses.dataclass(frozen=True)
class Line:
    """A line, an array's item, a table's row or a document's page."""

    number: int
    text: str
    id: Any = None
    problem: str | None = None
    """Why it cannot be sent."""
    cells: dict[str, Any] = dataclasses.field(default_factory=dict)
    """All of its columns or keys. A workbook's and a CSV file's are text."""
    picture: Callable[[], bytes] | None = None
    """Reads the image that is sent in place of the text."""


def read_inputs(path: Path, field: str | None, sheet: str | None = None) -> list[Line]:
    """Raises StartError if no line can be used."""
    if path.is_dir() or path.suffix.lower() in DOCUMENT_SUFFIXES:
        return _page_lines(path)
    is_table = path.suffix.lower() in TABLE_SUFFIXES
    lines = _table_lines(path, field, sheet) if is_table else _json_lines(path, field)
    if not lines:
        raise StartError(f"{path} has no {'rows below its header' if is_table else 'lines'}.")
    if all(line.problem for line in lines):
        kinds = "" if is_table else f", and it must be JSON Lines, a JSON array, or end in {', '.join(TABLE_SUFFIXES)}"
        raise StartError(f"no line of {path} can be used{kinds}. {lines[0].problem}")
    return lines


def read_examples(path: Path) -> list[dict[str, Any]]:
    """The server checks their values against the schema."""
    examples = []
    for line in _json_lines(path, "input"):
        if line.problem or "value" not in line.cells:
            cause = line.problem or f"Line {line.number} has no 'value'."
            raise StartError(f'{path}: {cause} An example is {{"input": TEXT, "value": ANSWER}}.')
        examples.append({"input": line.text, "value": line.cells["value"]})
    if not examples:
        raise StartError(f"{path} has no examples.")
    return examples


def batches(lines: Sequence[Line], most: int) -> Iterator[list[Line]]:
    batch: list[Line] = []
    characters = 0
    for line in lines:
        if batch and (len(batch) == most or characters + len(line.text) > _BATCH_CHARACTERS):
            yield batch
            batch, characters = [], 0
        batch.append(line)
        characters += _BATCH_CHARACTERS // _BATCH_PICTURES if line.picture else len(line.text)
    if batch:
        yield batch


def _page_lines(path: Path) -> list[Line]:
    lines = []
    for number, page in enumerate(read_pages(path), 1):
        name = page.file if page.number is None else f"{page.file}#page={page.number}"
        lines.append(
            Line(number, page.text, name, page.problem, {"file": page.file, "page": page.number}, page.picture)
        )
    if all(line.problem for line in lines):
        raise StartError(lines[0].problem if lines else f"{path} holds no image or PDF.")
    return lines


def _table_lines(path: Path, field: str | None, sheet: str | None) -> list[Line]:
    if not (rows := read_table(path, field or "text", sheet)):
        return []
    names = list(rows[0].cells)
    column, id_column = find_column(names, field or "text"), find_column(names, "id")
    # With no name to look for, only a first row that names every column is sure to be the header, and not a title.
    is_plain = len(names) > 1 and not any(f"column {index}" in names for index in range(2, len(names) + 1))
    if not column and (field or not is_plain):
        shown = ", ".join(f"{name!r:.60}" for name in names[:20])
        raise StartError(f"{path} has no column {field or 'text'!r}. Its first row has {shown}. Name one with --field.")
    lines = []
    for number, cells, problem in rows:
        text = as_text(cells[column]) if column else json.dumps(cells, ensure_ascii=False)
        problem = problem or (None if text.strip() else f"Row {number} has no text under {column!r}.")
        lines.append(Line(number, text, cells[id_column] if id_column else None, problem, cells))
    return lines


def _json_lines(path: Path, field: str | None) -> list[Line]:
    try:
        # Bytes that are not UTF-8 become lone surrogates, and so fail their own line only.
        text = decode(path.read_bytes(), errors="surrogateescape")
    except (OSError, UnicodeError) as error:
        raise StartError(f"cannot read {path}: {error}") from None
    rows = _array_items(path, text) or text.split("\n")
    keys = dict.fromkeys(key for row in rows for key in _keys(row))
    # Once some lines have a text, one without it is a fault, and not a record to send whole.
    field = (find_column(keys, field) or field) if field else "text" if "text" in keys else None
    return [_read_line(number, row, field) for number, row in enumerate(rows, 1) if row.strip()]


def _array_items(path: Path, text: str) -> list[str] | None:
    """Each item as a line of its own, if the file is one array."""
    if not text.lstrip().startswith("["):
        return None
    try:
        return [json.dumps(item, ensure_ascii=False) for item in json.loads(text)] or [""]
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() == ".json":
            raise StartError(f"{path} is not a JSON array: {error}.") from None
        return None


def _keys(row: str) -> list[str]:
    with suppress(ValueError, RecursionError):
        return list(record) if isinstance(record := json.loads(row.lstrip("\ufeff")), dict) else []
    return []


def _read_line(number: int, row: str, field: str | None) -> Line:
    def refused(cause: str) -> Line:
        return Line(number, row, problem=f"Line {number} {cause}.", cells={field or "text": row})

    try:
        record = json.loads(row.lstrip("\ufeff"))  # Files that were joined keep their marks.
        whole = json.dumps(record, ensure_ascii=False)
        whole.encode()
    except UnicodeError:
        return refused("is not valid Unicode. Save the file as UTF-8")
    except (ValueError, RecursionError) as error:
        return refused(f"is not JSON: {getattr(error, 'msg', error)}")
    if isinstance(record, str):
        return Line(number, record, cells={field or "text": record})
    if not isinstance(record, dict):
        return refused("must be a JSON string or object")
    text = record.get(field) if field else whole
    if not isinstance(text, str):
        return Line(number, row, record.get("id"), f"Line {number} has no text under {field!r}.", record)
    return Line(number, text, record.get("id"), cells=record)
