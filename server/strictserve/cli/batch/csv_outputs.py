"""Writes results as a CSV or TSV file."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from strictserve.cli.batch.columns import Column, Result, column_names
from strictserve.cli.batch.inputs import Inputs, Line
from strictserve.cli.batch.tables import as_text

SEPARATORS = {".csv": ",", ".tsv": "\t"}

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class CsvTable:
    """Grows as the results come. It gets the last column, `overruled`, only once a row has something for it."""

    def __init__(self, path: Path, inputs: Inputs, columns: Sequence[Column]) -> None:
        self.path = path
        self._inputs, self._all_columns, self._columns = inputs, columns, columns[:-1]
        self.is_behind = False
        self._separator = SEPARATORS[path.suffix.lower()]

    def catch_up(self, results: Iterable[Result]) -> bool:
        """Appends what the file lacks. False, with nothing written, if it holds anything that we did not write."""
        with self.path.open("a+b") as file:
            file.seek(0)
            if file.read(len(full_header := self._header(self._all_columns))) == full_header:
                self._columns = self._all_columns
            file.seek(0)
            rows = self._all_rows(results)
            for row in rows:
                if (written := file.read(len(row))) != row:
                    if not row.startswith(written):
                        return False
                    file.write(row[len(written) :])
                    file.writelines(rows)
                    return True
            return not file.read(1)

    def append(self, rows: Sequence[tuple[Line, Result]]) -> None:
        with self.path.open("ab") as file:
            file.writelines(self._row(line, result) for line, result in rows)

    def write(self, path: Path, results: Iterable[Result]) -> None:
        if self.is_behind:
            self._columns, self.is_behind = self._all_columns, False
        with path.open("wb") as file:
            file.writelines(self._all_rows(results))

    def _all_rows(self, results: Iterable[Result]) -> Iterator[bytes]:
        yield self._header(self._columns)
        for result, line in zip(results, self._inputs, strict=False):
            yield self._row(line, result)

    def _header(self, columns: Sequence[Column]) -> bytes:
        names = column_names(self._inputs.columns, (column.name for column in columns))
        return "\ufeff".encode() + self._encoded(names)  # Without the mark, Excel reads the file in a local code page.

    def _row(self, line: Line, result: Result) -> bytes:
        self.is_behind |= "overruled" in result and self._columns is not self._all_columns
        added = (column.read(result) for column in self._columns)
        return self._encoded([*map(line.cells.get, self._inputs.columns), *added])

    def _encoded(self, cells: Iterable[Any]) -> bytes:
        row = io.StringIO()
        csv.writer(row, delimiter=self._separator).writerow(_never_a_formula(as_text(cell)) for cell in cells)
        return row.getvalue().encode(errors="replace")


def _never_a_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text
