"""Reads CSV and TSV. No cell is converted: `007` stays `007`."""

import csv
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from strictserve.cli.batch.tables import Survey, Table, filled, find_header, read_head, row_that_names
from strictserve.cli.text_files import TextFile

Dialect = dict[str, Any]

_DIALECTS: list[Dialect] = [
    *({"delimiter": mark} for mark in ",;|\t"),
    *({"delimiter": mark, "skipinitialspace": True} for mark in ",;"),
    # Databases write tab-separated files whose quotes are plain text.
    {"delimiter": "\t", "quoting": csv.QUOTE_NONE},
]


def read_delimited(path: Path, field: str | None) -> Table:
    """Takes the dialect that gives the best header, and then leaves the fewest rows too long. Raises ValueError."""
    csv.field_size_limit(sys.maxsize)
    file = TextFile(path)
    heads = [read_head(_until_a_fault(_grid(file, dialect))) for dialect in _DIALECTS]
    ranks = [_rank(head, field) for head in heads]
    readings, faults = [], []
    for dialect, head, rank in zip(_DIALECTS, heads, ranks, strict=True):
        if rank < max(ranks):
            continue
        try:
            survey = Survey(_grid(file, dialect), find_header(head, field))
        except csv.Error as error:
            faults.append(str(error))
            continue
        readings.append((survey, dialect))
        if not survey.too_long:
            break
    if not readings:
        raise ValueError(faults[0])
    survey, dialect = min(readings, key=lambda reading: reading[0].too_long)
    return survey.table(partial(_grid, file, dialect), field)


def _rank(head: list[list[str]], field: str | None) -> tuple[bool, int, bool]:
    named = row_that_names(head, field)
    header = next(filter(filled, head), []) if named is None else head[named]
    # Spaces after a separator are skipped only if the header has them too.
    is_spaced = all(cell.startswith(" ") for cell in header[1:] or [""])
    return named is not None, filled(header), not is_spaced


def _until_a_fault(grid: Iterator[list[str]]) -> Iterator[list[str]]:
    with suppress(csv.Error):
        yield from grid


def _grid(file: TextFile, dialect: Dialect) -> Iterator[list[str]]:
    count = 0
    try:
        for cells in csv.reader(_lines(file), strict=True, **dialect):
            count += 1
            yield cells
    except csv.Error as error:
        raise csv.Error(f"row {count + 1} has a quote that is not closed or not doubled ({error}).") from None


def _lines(file: TextFile) -> Iterator[str]:
    with file.open() as text:
        for number, line in enumerate(text, 1):
            try:
                line.encode()
            except UnicodeError:
                raise ValueError(f"line {number} is not UTF-8. Save the file as UTF-8.") from None
            if number == 1:  # A first line such as `sep=;` is a hint for Excel, and no row.
                line = re.sub(r"^\ufeff*(sep=.$)?", "", line)
            yield line
