"""The inputs to extract from, as one stream of lines: JSON Lines, a JSON array, a table, or images and PDFs."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from strictserve.cli.batch.delimited import read_delimited
from strictserve.cli.batch.documents import DOCUMENT_SUFFIXES, read_pages
from strictserve.cli.batch.json_inputs import JsonItems
from strictserve.cli.batch.spool import Spool
from strictserve.cli.batch.tables import TEXT_COLUMN, Row, Table, Unreadable, as_text, find_column
from strictserve.core.errors import StartError

if TYPE_CHECKING:
    from strictserve.cli.batch.parquet_inputs import ParquetSource

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", *_WORKBOOK_SUFFIXES, ".parquet")
# Well within the server's limit on a body, however the text is escaped.
_BATCH_CHARACTERS = 1 << 20
_BATCH_PICTURES = 8


@dataclasses.dataclass(frozen=True, slots=True)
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


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Each iteration reads the lines again, so that only a few are in memory at once. Raises StartError."""

    path: Path
    count: int
    columns: dict[str, type]
    """The names of the lines' cells, each with `bool`, `int` or `float` if all its cells are that, or else `str`."""
    read: Callable[[], Iterator[Line]]
    parquet: "ParquetSource | None" = None
    is_interpreted: bool = False
    """Whether the text is our reading of a workbook or a PDF, which a later release may improve."""

    def __iter__(self) -> Iterator[Line]:
        with reading(self.path):
            yield from islice(self.read(), self.count)  # Lines that are added during a run are the next run's.


def open_inputs(path: Path, field: str | None, sheet: str | None = None) -> Inputs:
    """Reads the file once, so that a fault in it shows before anything is sent. Raises StartError."""
    suffix, hint = path.suffix.lower(), ""
    with reading(path):
        if is_parquet(path):
            from strictserve.cli.batch.parquet_inputs import ParquetSource

            source = ParquetSource(path)
            inputs = dataclasses.replace(_table_inputs(path, source.table(), field), parquet=source)
        elif path.is_dir() or suffix in DOCUMENT_SUFFIXES:
            return _page_inputs(path)
        elif suffix in _WORKBOOK_SUFFIXES:
            from strictserve.cli.batch.workbooks import read_workbook

            inputs = _table_inputs(path, read_workbook(path, field, sheet), field)
            inputs = dataclasses.replace(inputs, is_interpreted=True)
        elif suffix in TABLE_SUFFIXES:
            inputs = _table_inputs(path, read_delimited(path, field), field)
        else:
            inputs = _json_inputs(path, field)
            hint = f", and it must be JSON Lines, a JSON array, or end in {', '.join(TABLE_SUFFIXES)}"
    if not inputs.count:
        raise StartError(f"{path} has no lines.")
    if all(line.problem for line in inputs):
        raise StartError(f"no line of {path} can be used{hint}. {next(iter(inputs)).problem}")
    return inputs


def read_inputs(path: Path, field: str | None, sheet: str | None = None) -> list[Line]:
    """All the lines at once, for a sample or a file of labels."""
    return list(open_inputs(path, field, sheet))


def is_parquet(path: Path) -> bool:
    """A folder is one table if it has Parquet files and no documents."""
    if path.suffix.lower() == ".parquet" or not path.is_dir():
        return path.suffix.lower() == ".parquet"
    suffixes = {file.suffix.lower() for file in path.rglob("*")}
    return ".parquet" in suffixes and suffixes.isdisjoint(DOCUMENT_SUFFIXES)


def batches(lines: Iterable[Line], most: int) -> Iterator[list[Line]]:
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


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turns whatever a reader raises into a StartError that names the file."""
    try:
        yield
    except StartError:
        raise
    except OSError as error:
        raise StartError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # A damaged workbook fails in any of a dozen ways.
        suffix = Path(path).suffix.lower()
        raise StartError(f"cannot read {path}{f' as a {suffix} file' * bool(suffix)}: {error}") from None


def line_reader(names: list[str], field: str | None, table_name: Path | str) -> Callable[[Row], Line]:
    """What makes a line of each row of a table with these columns. Raises StartError."""
    column, id_column = find_column(names, field or TEXT_COLUMN), find_column(names, "id")
    # With no name to look for, only a first row that names every column is sure to be the header, and not a title.
    is_plain = len(names) > 1 and not any(f"column {index}" in names for index in range(2, len(names) + 1))
    if not column and (field or not is_plain):
        shown = ", ".join(f"{name!r:.60}" for name in names[:20])
        wanted = field or TEXT_COLUMN
        raise StartError(f"{table_name} has no column {wanted!r}. Its first row has {shown}. Name one with --field.")

    def read(row: Row) -> Line:
        number, cells, problem = row
        text = as_text(cells[column]) if column else json.dumps(cells, ensure_ascii=False)
        for cell in [cells[column]] if column else cells.values():
            if isinstance(cell, Unreadable):
                problem = problem or cell.cause
        if not (problem or text.strip()):
            problem = f"{f'Row {number}' if number else 'The row'} has no text under {column!r}."
        return Line(number, text, cells[id_column] if id_column else None, problem, cells)

    return read


def _table_inputs(path: Path, table: Table, field: str | None) -> Inputs:
    if not table.count:
        raise StartError(f"{path} has no rows below its header.")
    read = line_reader(table.names, field, path)
    return Inputs(path, table.count, dict.fromkeys(table.names, str), lambda: map(read, table.rows()))


def _page_inputs(path: Path) -> Inputs:
    def lines() -> Iterator[Line]:
        for number, page in enumerate(read_pages(path), 1):
            name = page.file if page.number is None else f"{page.file}#page={page.number}"
            yield Line(number, page.text, name, page.problem, {"file": page.file, "page": page.number}, page.picture)

    pages = Spool(lines())
    if all(line.problem for line in pages):
        raise StartError(next((line.problem for line in pages), f"{path} holds no image, PDF or Parquet file."))
    return Inputs(path, sum(1 for _ in pages), {"file": str, "page": int}, pages.__iter__, is_interpreted=True)


def _json_inputs(path: Path, field: str | None) -> Inputs:
    items = JsonItems(path, field)
    return Inputs(path, items.count, items.columns, lambda: starmap(partial(_json_line, items.field), items))


def _json_line(field: str | None, number: int, item: str) -> Line:
    def refused(cause: str) -> Line:
        return Line(number, item, problem=f"Line {number} {cause}.", cells={field or TEXT_COLUMN: item})

    try:
        record = json.loads(item.lstrip("\ufeff"))  # Files that were joined keep their marks.
        whole = json.dumps(record, ensure_ascii=False)
        whole.encode()
    except UnicodeError:
        return refused("is not valid Unicode. Save the file as UTF-8")
    except (ValueError, RecursionError) as error:
        return refused(f"is not JSON: {getattr(error, 'msg', error)}")
    if isinstance(record, str):
        return Line(number, record, cells={field or TEXT_COLUMN: record})
    if not isinstance(record, dict):
        return refused("must be a JSON string or object")
    text = record.get(field) if field else whole
    if not isinstance(text, str):
        return Line(number, item, record.get("id"), f"Line {number} has no text under {field!r}.", record)
    return Line(number, text, record.get("id"), cells=record)
