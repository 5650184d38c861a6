"""Reads CSV, TSV, Excel and Parquet as named columns. No cell is converted: `007` stays `007`."""

import csv
import datetime
import io
import json
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from strictserve.cli.text_files import decode
from strictserve.core.errors import StartError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet")

# The last is for tab-separated files whose quotes are plain text, as databases write them.
_DIALECTS: list[dict[str, Any]] = [{"delimiter": mark} for mark in ",;|\t"]
_DIALECTS += [{"delimiter": mark, "skipinitialspace": True} for mark in ",;"]
_DIALECTS.append({"delimiter": "\t", "quoting": csv.QUOTE_NONE})
_MAX_ROWS_ABOVE_HEADER = 50

Grid = list[list[str]]


class Row(NamedTuple):
    number: int
    """As a spreadsheet counts it."""
    cells: dict[str, Any]
    problem: str | None = None


def read_table(path: Path, column: str, sheet: str | None = None) -> list[Row]:
    """The header is the row that names `column`, or else the first. Empty rows are left out. Raises StartError."""
    suffix = path.suffix.lower()
    try:
        data = path.read_bytes()
    except OSError as error:
        raise StartError(f"cannot read {path}: {error.strerror}") from None
    try:
        if suffix == ".parquet":
            return _parquet_rows(data)
        grid = _delimited_grid(data, column) if suffix in (".csv", ".tsv") else _sheet_grid(data, column, sheet)
        return list(_rows(grid, column))
    except Exception as error:  # A damaged workbook fails in any of a dozen ways.
        raise StartError(f"cannot read {path} as a {suffix} file: {error}") from None


def find_column(names: Iterable[str], wanted: str) -> str | None:
    """The very name, or else one that differs only in letter case or the spaces around it."""
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    return wanted if wanted in alike else next(iter(alike), None)


def as_text(cell: Any) -> str:
    return "" if cell is None else cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _named_header(grid: Grid, column: str) -> int | None:
    # The widest, since a title may be the column's name too.
    named = [index for index, cells in enumerate(grid[:_MAX_ROWS_ABOVE_HEADER]) if find_column(cells, column)]
    return max(named, key=lambda index: min(_filled(grid[index]), 2), default=None)


def _header(grid: Grid, column: str) -> int:
    named = _named_header(grid, column)
    return next((index for index, cells in enumerate(grid) if _filled(cells)), 0) if named is None else named


def _delimited_grid(data: bytes, column: str) -> Grid:
    """With the separator that shows the column, gives the widest header, and leaves the fewest rows too long."""
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not {error.encoding.upper()}. Save the file as UTF-8.") from None
    csv.field_size_limit(sys.maxsize)

    def read(dialect: dict[str, Any]) -> tuple[tuple[int, ...], Grid, str | None]:
        grid, problem = Grid(), None
        try:
            grid += csv.reader(io.StringIO(text), strict=True, **dialect)
        except csv.Error as error:
            problem = f"row {len(grid) + 1} has a quote that is not closed or not doubled ({error})."
        start = _header(grid, column)
        header = grid[start] if grid else []
        too_long = sum(bool(_filled(cells[len(header) :])) for cells in grid[start:])
        # Spaces after a separator are skipped only if the header has them too.
        is_spaced = all(cell.startswith(" ") for cell in header[1:] or [""])
        return (
            (bool(find_column(header, column)), _filled(header), not is_spaced, not problem, -too_long),
            grid,
            problem,
        )

    _, grid, problem = max(map(read, _DIALECTS), key=lambda reading: reading[0])
    if problem:
        raise ValueError(problem)
    return grid


def _sheet_grid(data: bytes, column: str, wanted: str | None) -> Grid:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # About styles and extensions that it drops.
        book = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
    if wanted:
        if not (name := find_column(book.sheetnames, wanted)):
            raise ValueError(f"it has no sheet {wanted!r}, only {', '.join(map(repr, book.sheetnames))}.")
        sheets: list[Any] = [book[name]]
    else:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    grids = {sheet.title: [[_cell_text(cell) for cell in row] for row in sheet.iter_rows()] for sheet in sheets}
    names = [name for name, grid in grids.items() if _named_header(grid, column) is not None]
    names = names or [name for name, grid in grids.items() if any(map(_filled, grid))]
    if len(names) > 1:
        raise ValueError(f"the sheets {', '.join(map(repr, names))} could each be meant. Choose one with --sheet.")
    return grids[names[0]] if names else []


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        # A workbook holds 7 and a format where its author sees 007 or 1.50.
        if digits := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format):
            shown = f"{value:0{len(digits[0])}.{len(digits[2] or '')}f}"
            if float(shown) == value:
                return shown
        return f"{value * 100:.15g}%" if cell.number_format.endswith("%") else f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return "" if value is None else str(value)


def _rows(grid: Grid, column: str) -> Iterator[Row]:
    if not grid:
        return
    start = _header(grid, column)
    header, body = grid[start], grid[start + 1 :]
    if (name := find_column(header, column)) and header.count(name) > 1:
        raise ValueError(f"it has two columns named {name!r}. Rename one.")
    used = {index for cells in grid[start:] for index, cell in enumerate(cells) if cell.strip()}
    names, counts = {}, Counter[str]()
    for index in sorted(used):
        name = (header[index].strip() if index < len(header) else "") or f"column {index + 1}"
        counts[name] += 1
        names[index] = name if counts[name] == 1 else f"{name} ({counts[name]})"
    for number, cells in enumerate(body, start + 2):
        if _filled(cells):
            record = {name: cells[index] if index < len(cells) else "" for index, name in names.items()}
            too_long = f"Row {number} has more cells than the header. Put quotes around a text that holds a separator."
            yield Row(number, record, too_long if _filled(cells[len(header) :]) else None)


def _parquet_rows(data: bytes) -> list[Row]:
    import pyarrow.parquet

    records = pyarrow.parquet.ParquetFile(io.BytesIO(data)).read().to_pylist()
    # What JSON lacks becomes text, such as a date or a decimal, and NaN becomes an empty cell.
    text = json.dumps(records, default=lambda cell: cell.decode() if isinstance(cell, bytes) else str(cell))
    return [Row(*pair) for pair in enumerate(json.loads(text, parse_constant=lambda _: None), 1)]
