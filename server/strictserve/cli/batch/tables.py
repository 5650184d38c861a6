"""Turns a grid of cells into named columns: finds the header, and names the columns that it leaves unnamed."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

TEXT_COLUMN = "text"
HEAD_ROWS = 50
"""The header is among a table's first so many rows that are not empty."""

Grid = list[list[str]]

_NUMBER_OR_DATE = re.compile(r"[\W_]*\d[\W\d_]*")


class Row(NamedTuple):
    number: int
    """As a spreadsheet counts it."""
    cells: dict[str, Any]
    problem: str | None = None


class Unreadable(str):
    """Stands for a cell that has no text to send. `cause` says why, as a sentence."""

    cause: str

    @classmethod
    def because(cls, cause: str, shown: str = "") -> "Unreadable":
        cell = cls(shown)
        cell.cause = cause
        return cell


@dataclass(frozen=True)
class Table:
    names: list[str]
    count: int
    rows: Callable[[], Iterator[Row]]
    """Reads the rows, without the empty ones. It may be called again."""


def find_column(names: Iterable[str], wanted: str) -> str | None:
    """The very name, or else one that differs only in letter case or the spaces around it."""
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    return wanted if wanted in alike else next(iter(alike), None)


def as_text(cell: Any) -> str:
    return "" if cell is None else cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) or isinstance(cell, Unreadable) for cell in cells)


def read_head(grid: Iterable[list[str]]) -> Grid:
    head, count = Grid(), 0
    for cells in grid:
        head.append(cells)
        if (count := count + bool(filled(cells))) == HEAD_ROWS:
            break
    return head


def row_that_names(head: Grid, field: str | None) -> int | None:
    """A row of several cells comes first, since a title may be the column's name too."""
    named = [index for index, cells in enumerate(head) if find_column(cells, field or TEXT_COLUMN)]
    return max(named, key=lambda index: min(filled(head[index]), 2), default=None)


def find_header(head: Grid, field: str | None) -> int:
    """The row that names the text's column, unless that is a row of data. Otherwise, the first row.

    Raises ValueError where the row could be either.
    """
    first = next((index for index, cells in enumerate(head) if filled(cells)), 0)
    if (named := row_that_names(head, field)) is None:
        return first
    cells, column = head[named], field or TEXT_COLUMN
    name, width = find_column(cells, column) or "", filled(cells)
    # A title is narrower than its table. Rows that are as wide may be the table's own, and must not be dropped.
    wide_rows_above = sum(filled(above) >= width for above in head[:named])
    if not wide_rows_above:
        return named
    place = cells.index(name)
    comes_again = any(below != cells and below[place : place + 1] == [name] for below in head[named + 1 :])
    if comes_again or any(_NUMBER_OR_DATE.fullmatch(cell) for cell in cells):
        return first
    if field:
        return named
    follows_a_gap = not filled(head[named - 1])
    if width > 2 and (wide_rows_above > 1 or not (follows_a_gap or name == column)):
        return first
    if follows_a_gap or (width == 1 and wide_rows_above == 1):
        return named
    raise ValueError(
        f"row {named + 1} has a cell {name!r}, and could be the header or a row of data. "
        f"If it is the header, pass --field {column}. Otherwise name the text's column with --field."
    )


class Survey:
    """One pass over a grid, from its header on, for what must be known before the first row is named."""

    def __init__(self, grid: Iterable[list[str]], start: int) -> None:
        self.start = start
        self.header: list[str] = []
        self.count = 0
        self.too_long = 0
        self._used: set[int] = set()
        for index, cells in enumerate(grid):
            if index < start:
                continue
            used = [place for place, cell in enumerate(cells) if cell.strip() or isinstance(cell, Unreadable)]
            self._used.update(used)
            if index == start:
                self.header = cells
            elif used:
                self.count += 1
                self.too_long += used[-1] >= len(self.header)

    def table(self, grid: Callable[[], Iterable[list[str]]], field: str | None) -> Table:
        """`grid` reads the same cells again. Raises ValueError."""
        header = self.header
        if (name := find_column(header, field or TEXT_COLUMN)) and header.count(name) > 1:
            raise ValueError(f"it has two columns named {name!r}. Rename one.")
        names: dict[int, str] = {}
        counts = Counter[str]()
        for place in sorted(self._used):
            unique = name = (header[place].strip() if place < len(header) else "") or f"column {place + 1}"
            while unique in names.values():
                counts[name] += 1
                unique = f"{name} ({counts[name] + 1})"
            names[place] = unique

        def rows() -> Iterator[Row]:
            for number, cells in enumerate(grid(), 1):
                if number > self.start + 1 and filled(cells):
                    record = {name: cells[place] if place < len(cells) else "" for place, name in names.items()}
                    yield Row(number, record, _too_long(number) if filled(cells[len(header) :]) else None)

        return Table(list(names.values()), self.count, rows)


def _too_long(number: int) -> str:
    return f"Row {number} has more cells than the header. Put quotes around a text that holds a separator."
