"""Reads `--examples`, and checks each row as the server will, so that all bad rows are named by their lines."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from strictserve.cli.batch.columns import root_keys
from strictserve.cli.batch.inputs import Line
from strictserve.cli.batch.tables import find_column
from strictserve.cli.labelled.labels import Sheet, bad_rows, label_columns, read_labels, read_sheet
from strictserve.core.constraints import as_constraint
from strictserve.core.errors import StartError
from strictserve.validation.examples import Checked, check_example
from strictserve.validation.schemas import schema_errors

_EMPTY_VALUES: tuple[Any, ...] = (None, [], "")


def read_examples(sheet: Sheet, schema: Any, column: str | None = None) -> list[dict[str, Any]]:
    """`column` names that of the labels, if this sheet has it. Raises StartError."""
    path = sheet.path
    column = column and find_column(sheet.other_columns, column)
    if not (columns := label_columns(sheet, schema, column)):
        wanted = "".join(f"{name!r}, " for name in root_keys(schema)[:5])
        raise StartError(
            f"{path} has no labels. They are read from columns named as the schema's fields ({wanted}and so on), or "
            "from one named `label`. --label-column names another."
        )
    # JSON of the form {input, value} is taken as it is written, null included.
    is_exact = columns == "value" and sheet.has_examples_form and not sheet.is_table
    checker, examples, problems = _Checker(schema), [], []
    for line, label in zip(sheet.lines, read_labels(sheet, schema, column), strict=True):
        if line.problem or (is_exact and "value" not in line.cells):
            problems.append((line, line.problem or "it has no 'value'"))
        elif is_exact or label is not None:
            value, problem = checker.check(line, line.cells["value"] if is_exact else label)
            examples.append({"input": line.text, "value": value})
            problems += [(line, problem)] if problem else []
    if problems:
        raise bad_rows(path, problems)
    if not examples:
        raise StartError(f"no row of {path} has a label.")
    if skipped := len(sheet.lines) - len(examples):
        print(f"Rows of {path} that have no label, and are no examples: {skipped:,}.", file=sys.stderr)
    if isinstance(columns, dict) and (lacking := [key for key in root_keys(schema) if key not in columns]):
        print(f"{path} has no column for {', '.join(map(repr, lacking))}, so no example has that.", file=sys.stderr)
    return examples


def read_examples_sheet(path: Path, field: str | None = None, sheet_name: str | None = None) -> Sheet:
    """The examples may have their text under the inputs' column name, or under a default one."""
    failures = []
    for name in dict.fromkeys([field, None]):
        try:
            if (sheet := read_sheet(path, name, sheet_name)).text_column:
                return sheet
        except StartError as error:
            failures.append(str(error).replace("--sheet", "--examples-sheet"))
    wanted = f"{path} has no column {field or 'text'!r} for the examples' texts. --field names that of both files."
    raise StartError(failures[0] if failures else wanted)


class _Checker:
    """An invalid schema is left to the server, which says why better than a validator's exception would."""

    def __init__(self, schema: Any) -> None:
        self._keys, self._schema = root_keys(schema), "true"
        self._nullable_keys = set(self._keys)
        self._empty_values: dict[str, Any] = {}
        """What an empty cell means under each required key: null, or else an empty list or string."""
        with suppress(Exception):
            self._schema = as_constraint("json_schema", schema, "schema").schema
            self._nullable_keys = {key for key in self._keys if self._takes(key, None)}
            for key in self._required_keys():
                if allowed := [empty for empty in _EMPTY_VALUES if self._takes(key, empty)]:
                    self._empty_values[key] = allowed[0]

    def check(self, line: Line, label: Any) -> Checked:
        with suppress(Exception):
            return check_example(self._schema, line.text, self._completed(label))
        return Checked(label)

    def _completed(self, label: Any) -> Any:
        """The label with each empty field written as the schema wants it. A valid label stays as it is."""
        if not isinstance(label, dict):
            return label
        unwritable = {key for key in self._keys if label.get(key) is None} - self._nullable_keys
        label = {key: value for key, value in label.items() if key not in unwritable}
        if self._empty_values.keys() <= label.keys():
            return label
        completed = self._empty_values | label
        return {key: completed[key] for key in self._keys if key in completed} | label

    def _takes(self, key: str, value: Any) -> bool:
        return not any(list(error.path)[:1] == [key] for error in schema_errors(self._schema, {key: value}))

    def _required_keys(self) -> set[str]:
        lists = [error.validator_value for error in schema_errors(self._schema, {}) if error.validator == "required"]
        return {key for keys in lists if isinstance(keys, list) for key in keys}
