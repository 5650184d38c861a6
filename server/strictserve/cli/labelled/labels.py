"""Reads each row's label: from one column, or from columns named as the schema's fields."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator
from referencing import Registry

from strictserve.cli.batch.columns import root_keys
from strictserve.cli.batch.inputs import TABLE_SUFFIXES, Line, read_inputs
from strictserve.cli.batch.tables import Unreadable, find_column
from strictserve.core.errors import StartError
from strictserve.core.pointers import stripped

_MAX_NAMED_ROWS = 100


class Sheet(NamedTuple):
    path: Path
    lines: list[Line]
    text_column: str | None
    """None if each row's text is its whole record."""

    @property
    def other_columns(self) -> list[str]:
        return [name for name in _columns(self.lines) if name != self.text_column]

    @property
    def is_table(self) -> bool:
        return self.path.suffix.lower() in TABLE_SUFFIXES or self.path.is_dir()

    @property
    def has_examples_form(self) -> bool:
        """Whether its rows are `{input, value}`, as in a request."""
        return self.text_column == "input" and "value" in self.other_columns


def read_sheet(path: Path, field: str | None, sheet: str | None = None) -> Sheet:
    """The text is under `field`, by default `text`. Rows of the form `{input, value}` need no `field`."""
    lines = read_inputs(path, field, sheet)
    names = _columns(lines)
    if not (field or find_column(names, "text")) and {"input", "value"} <= set(names):
        return Sheet(path, read_inputs(path, "input", sheet), "input")
    return Sheet(path, lines, find_column(names, field or "text"))


def label_columns(sheet: Sheet, schema: Any, column: str | None) -> str | dict[str, str]:
    """The column of whole answers, or else each field's column. Raises StartError."""
    names = sheet.other_columns
    if column:
        if not (found := find_column(names, column)):
            raise StartError(f"there is no column {column!r} for the labels, only {', '.join(map(repr, names))}.")
        return found
    by_key = {key: found for key in root_keys(schema) if (found := find_column(names, key))}
    if sheet.has_examples_form and set(by_key) <= {"value", "id"}:
        return "value"
    return by_key or find_column(names, "label") or {}


def read_labels(sheet: Sheet, schema: Any, column: str | None = None) -> list[Any]:
    """None for a row whose label cells are all empty. Raises StartError."""
    columns, keys, is_table = label_columns(sheet, schema, column), root_keys(schema), sheet.is_table
    validator = Draft202012Validator(schema, registry=Registry())

    names = list(columns.values()) if isinstance(columns, dict) else [columns]
    all_cells = ((line, line.cells.get(name)) for line in sheet.lines for name in names)
    if unreadable := [(line, cell.cause) for line, cell in all_cells if isinstance(cell, Unreadable)]:
        raise bad_rows(sheet.path, unreadable)

    def label(line: Line) -> Any:
        if isinstance(columns, dict):
            cells = {key: line.cells.get(name, "") for key, name in columns.items()}
            # In JSON a null is a label. In Parquet it is an empty cell.
            filled = {key: cell for key, cell in cells.items() if not (_is_blank(cell) or (is_table and cell is None))}
            return {key: _typed(cell, validator, key) for key, cell in filled.items()} or None
        if (cell := line.cells.get(columns)) is None or _is_blank(cell):
            return None
        value = _typed(cell, validator, None)
        return {keys[0]: _typed(cell, validator, keys[0])} if len(keys) == 1 and not isinstance(value, dict) else value

    return [None if line.problem else label(line) for line in sheet.lines]


def bad_rows(path: Path, problems: Sequence[tuple[Line, str]]) -> StartError:
    """Names them all, so that the user can mend the sheet in one go."""
    lines = [f"  line {line.number}: {problem.removesuffix('.')}." for line, problem in problems]
    if (unnamed := len(lines) - _MAX_NAMED_ROWS) > 0:
        lines[_MAX_NAMED_ROWS:] = [f"  and {unnamed:,} more."]
    count = "1 row" if len(problems) == 1 else f"{len(problems):,} rows"
    return StartError("\n".join([f"{count} of {path} cannot be used:", *lines]))


def _columns(lines: Sequence[Line]) -> list[str]:
    return list(dict.fromkeys(name for line in lines if not line.problem for name in line.cells))


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _typed(cell: Any, validator: Draft202012Validator, key: str | None) -> Any:
    """A table's cells are text. `007` stays so where the schema takes it, and `TRUE` is true where it does not."""
    if not isinstance(cell, str):
        return stripped(cell)
    text = cell.strip()
    with suppress(ValueError, RecursionError):
        spelled = text.lower() if text.lower() in ("true", "false", "null") else text
        parsed = json.loads(spelled, parse_float=_number, parse_constant=_number)
        return text if _is_allowed(text, validator, key) else stripped(parsed)
    return text


def _number(text: str) -> float:
    """pandas writes 16 as 16.0 in a column that has gaps. Raises ValueError for what JSON cannot hold."""
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return int(number) if number.is_integer() else number


def _is_allowed(text: str, validator: Draft202012Validator, key: str | None) -> bool:
    with suppress(Exception):  # The schema may be invalid: the server says so.
        if key is None:
            return validator.is_valid(text)
        return not any(list(error.path) == [key] for error in validator.iter_errors({key: text}))
    return True
