"""Reads each row's label: from one column, or from columns named as the schema's fields."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry

from strictserve.cli.batch.columns import root_keys
from strictserve.cli.batch.inputs import Line
from strictserve.cli.batch.tables import find_column
from strictserve.core.errors import StartError


def read_labels(lines: Sequence[Line], schema: Any, column: str | None, text_column: str | None) -> list[Any]:
    """None for a row whose label cells are all empty. Raises StartError."""
    names = list(dict.fromkeys(name for line in lines for name in line.cells))
    if text := find_column(names, text_column or "text"):
        names.remove(text)
    keys = root_keys(schema)
    by_key = {key: found for key in keys if (found := find_column(names, key))}
    whole = find_column(names, column or "label") if column or not by_key else None
    if column and not whole:
        raise StartError(f"there is no column {column!r} for the labels, only {', '.join(map(repr, names))}.")
    if not (whole or by_key):
        return [None] * len(lines)
    if not text:
        raise StartError("name the inputs' column with --field, or the model would be shown the labels too.")

    def label(line: Line) -> Any:
        if not whole:
            cells = {key: line.cells.get(name, "") for key, name in by_key.items()}
            return {key: _typed(cell, schema, key) for key, cell in cells.items() if not _is_blank(cell)} or None
        if (cell := line.cells.get(whole)) is None or _is_blank(cell):
            return None
        value = _typed(cell, schema, None)
        return {keys[0]: _typed(cell, schema, keys[0])} if len(keys) == 1 and not isinstance(value, dict) else value

    return [None if line.problem else label(line) for line in lines]


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _typed(cell: Any, schema: Any, key: str | None) -> Any:
    """A table's cells are text. `007` stays so where the schema takes it, and `TRUE` is true where it does not."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    with suppress(ValueError, RecursionError):
        parsed = json.loads(text.lower() if text.lower() in ("true", "false", "null") else text)
        return text if _is_allowed(text, schema, key) else parsed
    return text


def _is_allowed(text: str, schema: Any, key: str | None) -> bool:
    validator = Draft202012Validator(schema, registry=Registry())
    with suppress(Exception):  # The schema may be invalid: the server says so.
        if key is None:
            return validator.is_valid(text)
        return not any(list(error.path) == [key] for error in validator.iter_errors({key: text}))
    return True
