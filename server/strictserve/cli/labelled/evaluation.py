"""Reads what `strictserve evaluate` is given, and decides which rows and fields can fairly be scored."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from strictserve.cli.batch.columns import root_keys
from strictserve.cli.batch.results import read_results
from strictserve.cli.batch.tables import as_text, find_column
from strictserve.cli.labelled.examples import read_examples_sheet
from strictserve.cli.labelled.labels import Sheet, label_columns, read_labels, read_sheet
from strictserve.cli.labelled.pairing import Result, results_by_row
from strictserve.core.errors import StartError
from strictserve.core.pointers import child
from strictserve.features.calibration.labels import unlabelled_fields
from strictserve.features.evaluation.report import Answers, Labels, evaluate
from strictserve.features.evaluation.scores import values_of
from strictserve.features.examples.words import identity

_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


class LabelledFile(NamedTuple):
    path: Path
    sheet: str | None


def evaluate_files(
    paths: Sequence[Path],
    labelled: LabelledFile,
    examples: LabelledFile | None = None,
    schema: Any = None,
    field: str | None = None,
    column: str | None = None,
) -> dict[str, Any]:
    """`paths` are one or two results files. Raises StartError."""
    sheet = read_sheet(labelled.path, field, labelled.sheet)
    sides = [results_by_row(list(read_results(path)), sheet, path) for path in paths]
    answered = [result for side in sides for result in side.values() if "error" not in result]
    if not answered:
        raise StartError("every result is an error, so there is nothing to score.")
    notes: list[str] = []
    if schema is None:
        schema = _schema_like([result.get("value") for result in answered], sheet)
        notes += _unscored_columns(sheet, schema, column)
    if not (columns := label_columns(sheet, schema, column)):
        raise StartError(
            f"{labelled.path} has no column named as a field of the results ({', '.join(root_keys(schema))}), or "
            "`label`. Name the column of the labels with --label-column."
        )
    labels = read_labels(sheet, schema, column)
    known_rows = _known_rows(examples, schema, field, column) if examples else None
    rows, left_out = _fair_rows(sheet, labels, sides, {identity(text) for text, _ in known_rows or ()})

    # A label may list the one value that an answer gives bare.
    stated = {name for row in rows for name, _ in values_of(labels[row])}
    ignored = [name for name in unlabelled_fields([labels[row] for row in rows], answered) if name not in stated]
    # A table's header says what was labelled. In JSON a key that is in no row may only have had no value.
    if isinstance(columns, dict) and sheet.is_table:
        ignored += [child("", key) for key in root_keys(schema) if key not in columns]
    if ignored := sorted(set(ignored)):
        notes.append(f"No label has {', '.join(ignored)}, so the figures leave that out.")

    notes += _mistyped_labels(sheet, {row: labels[row] for row in rows}, schema)

    names = [path.name for path in paths] if len({path.name for path in paths}) == len(paths) else list(map(str, paths))
    answers = [
        Answers(
            name,
            [side[row].get("value") for row in rows],
            frozenset(place for place, row in enumerate(rows) if "error" in side[row]),
        )
        for name, side in zip(names, sides, strict=True)
    ]
    texts = [sheet.lines[row].text for row in rows] if sheet.text_column else None
    report = evaluate(Labels([labels[row] for row in rows], texts, known_rows, ignored), *answers)
    return report | {"warnings": [*left_out, *notes, *report["warnings"]]}


def _fair_rows(
    sheet: Sheet, labels: Sequence[Any], sides: Sequence[dict[int, Result]], example_texts: set[str]
) -> tuple[list[int], list[str]]:
    """The rows to score, and a note on each kind of row that is left out."""

    def saw_itself(row: int, result: Result) -> bool:
        # The results of earlier releases do not say, so for them the examples must be given.
        is_example = identity(sheet.lines[row].text) in example_texts and "error" not in result
        return bool(result.get("own_example", "shown" if is_example else None) == "shown")

    def cause_of(row: int) -> str | None:
        if sheet.lines[row].problem:
            return "that cannot be read"
        if labels[row] is None:
            return "that have no label"
        if not all(row in side for side in sides):
            return "that have no result"
        if any(saw_itself(row, side[row]) for side in sides):
            return "that the model was shown as examples, with their labels (`extract --leave-one-out` hides them)"
        return None

    by_cause = defaultdict[str | None, list[int]](list)
    for row in range(len(labels)):
        by_cause[cause_of(row)].append(row)
    rows = by_cause.pop(None, [])
    notes = [
        f"Rows {cause} are left out: {len(left):,}, the first on line {sheet.lines[left[0]].number}."
        for cause, left in by_cause.items()
    ]
    if not rows:
        raise StartError(f"no row can be scored. {' '.join(notes)}")
    return rows, notes


def _known_rows(examples: LabelledFile, schema: Any, field: str | None, column: str | None) -> list[tuple[str, Any]]:
    sheet = read_examples_sheet(examples.path, field, examples.sheet)
    labels = read_labels(sheet, schema, column and find_column(sheet.other_columns, column))
    if not (rows := [(line.text, label) for line, label in zip(sheet.lines, labels, strict=True) if label is not None]):
        raise StartError(f"no row of {examples.path} has a label.")
    return rows


def _schema_like(answers: Sequence[Any], sheet: Sheet) -> dict[str, Any]:
    """A schema that has the answers' fields and types, by which a sheet's cells can be read."""
    if not any(isinstance(answer, dict) for answer in answers):
        return _of_types(answers)
    by_key = defaultdict[str, list[Any]](list)
    for answer in answers:
        for key, value in answer.items() if isinstance(answer, dict) else ():
            by_key[key].append(value)
    # A model that never writes an optional field must not be spared its misses there.
    for name in sheet.other_columns:
        if not find_column(by_key, name) and name.casefold() not in ("id", "label") and _is_copied(sheet, name):
            by_key[name].append("")
    return {"type": "object", "properties": {key: _of_types(values) for key, values in by_key.items()}}


def _of_types(values: Sequence[Any]) -> dict[str, Any]:
    return {"type": sorted({_JSON_TYPES[type(value)] for value in values if value is not None}) or "string"}


def _is_copied(sheet: Sheet, name: str) -> bool:
    cells = [(as_text(line.cells.get(name)).strip(), line.text) for line in sheet.lines]
    found = [cell in text and cell != text for cell, text in cells if cell]
    return bool(sheet.text_column) and 2 * sum(found) > len(found)


def _mistyped_labels(sheet: Sheet, labels: dict[int, Any], schema: Any) -> Iterator[str]:
    """A label such as "1,200" can match no answer where the answers are numbers, which is not the model's fault."""
    properties = schema.get("properties") if isinstance(schema, dict) else None
    for key, field in properties.items() if isinstance(properties, dict) else ():
        stated = field.get("type") if isinstance(field, dict) else None
        types = set(stated if isinstance(stated, list) else [stated]) - {"null"}
        rows = [row for row, label in labels.items() if isinstance(label, dict) and isinstance(label.get(key), str)]
        if rows and types and types <= {"integer", "number", "boolean"}:
            first = f"{labels[rows[0]][key]!r} on line {sheet.lines[rows[0]].number}"
            yield f"Labels of {key!r} that are text, where no answer is, count as missed: {len(rows)}, such as {first}."


def _unscored_columns(sheet: Sheet, schema: Any, column: str | None) -> Iterator[str]:
    if isinstance(columns := label_columns(sheet, schema, column), dict):
        names = [name for name in sheet.other_columns if name not in columns.values() and name.casefold() != "id"]
        if names:
            shown = ", ".join(map(repr, names))
            yield f"Columns that are in no answer are not scored: {shown}. If they are fields, give --schema."
