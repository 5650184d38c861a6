"""Reads one sheet of an Excel workbook as its author sees it."""

import datetime
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from xml.parsers import expat

import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple
from openpyxl.worksheet.cell_range import CellRange

from strictserve.cli.batch.number_formats import format_number
from strictserve.cli.batch.spool import Spool
from strictserve.cli.batch.tables import (
    Survey,
    Table,
    Unreadable,
    filled,
    find_column,
    find_header,
    read_head,
    row_that_names,
)

# A workbook writes a control character, such as a carriage return, as _x000D_.
_ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f])_")


def read_workbook(path: Path, field: str | None, sheet_name: str | None) -> Table:
    """Raises ValueError, or whatever else openpyxl makes of a damaged file."""
    with (
        warnings.catch_warnings(action="ignore"),  # About styles and extensions that openpyxl drops.
        path.open("rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        if not (sheet := _choose_sheet(book, field, sheet_name)):
            return Table([], 0, lambda: iter(()))
        layout = _Layout(sheet)
        start = find_header(read_head(_grid(sheet)), field)
        grid = Spool(layout.applied_to(_grid(sheet), start))
    if layout.unsaved_formulas:
        print(f"{path}: {_unsaved(next(iter(layout.unsaved_formulas.values())))}", file=sys.stderr)

    def padded() -> Iterator[list[str]]:
        # A cell to the right of the header is a column without a name, and no fault as it is in a CSV file.
        return (cells + [""] * (layout.width - len(cells)) for cells in grid)

    return Survey(padded(), start).table(padded, field)


def _choose_sheet(book: Any, field: str | None, wanted: str | None) -> Any:
    if wanted:
        if not (name := find_column(book.sheetnames, wanted)):
            raise ValueError(f"it has no sheet {wanted!r}, only {', '.join(map(repr, book.sheetnames))}.")
        return book[name]
    heads = {sheet.title: read_head(_grid(sheet)) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    names = [name for name, head in heads.items() if row_that_names(head, field) is not None]
    names = names or [name for name, head in heads.items() if any(map(filled, head))]
    if len(names) > 1:
        raise ValueError(f"the sheets {', '.join(map(repr, names))} could each be meant. Choose one with --sheet.")
    return book[names[0]] if names else None


def _grid(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs state too small a size, and openpyxl would stop there.
    return ([_cell_text(cell) for cell in row] for row in sheet.iter_rows())


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value).replace("\r\n", "\n").replace("\r", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return format_number(value, cell.number_format)
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds()), 3), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{'0' * (seconds < 10)}{seconds:g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return "" if value is None else str(value)


def _unsaved(cell: str) -> str:
    return (
        f"The formula in {cell} has no saved result. "
        "Open the workbook in Excel or LibreOffice and save it, which stores the results."
    )


class _Layout:
    """What openpyxl does not tell of a sheet that it streams: its merged cells, and formulas without a result."""

    def __init__(self, sheet: Any) -> None:
        self.width = 0
        self.unsaved_formulas: dict[tuple[int, int], str] = {}
        self._merged: dict[int, list[CellRange]] = {}
        self._cell: dict[str, str] = {}
        self._element = ""
        self._lacks_result = False
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        with sheet._get_source() as source:
            parser.ParseFile(source)

    def applied_to(self, grid: Iterable[list[str]], header: int) -> Iterator[list[str]]:
        """Repeats a merged cell in each row that it spans, unless that row has nothing of its own."""
        spanning: list[tuple[CellRange, str]] = []
        for number, cells in enumerate(grid, 1):
            for column in range(len(cells)) if self.unsaved_formulas else ():
                if name := self.unsaved_formulas.get((number, column + 1)):
                    cells[column] = Unreadable.because(_unsaved(name))
            spanning = [(area, text) for area, text in spanning if number <= area.max_row]
            for area, text in spanning if filled(cells) else ():
                cells += [""] * (area.min_col - len(cells))
                cells[area.min_col - 1] = text
            for area in self._merged.get(number, ()) if number > header + 1 else ():
                if area.min_col <= len(cells):
                    spanning.append((area, cells[area.min_col - 1]))
            self.width = max(self.width, len(cells))
            yield cells

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._element = tag.rpartition(":")[2]
        if self._element == "c":
            self._cell = attributes
        elif self._element == "f":
            # A saved result that is an empty text has this type, and no value.
            self._lacks_result = self._cell.get("t") not in ("str", "inlineStr")
        elif self._element == "mergeCell":
            area = CellRange(attributes["ref"])
            self._merged.setdefault(area.min_row, []).append(area)

    def _text(self, text: str) -> None:
        if self._element == "v" and text.strip():
            self._lacks_result = False

    def _end(self, tag: str) -> None:
        if tag.rpartition(":")[2] == "c":
            if self._lacks_result and (name := self._cell.get("r")):
                self.unsaved_formulas[coordinate_to_tuple(name)] = name
            self._lacks_result = False
