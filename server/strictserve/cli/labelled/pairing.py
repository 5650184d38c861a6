"""Puts each result of `strictserve extract` beside the label of its row."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from strictserve.cli.batch.inputs import Line
from strictserve.cli.batch.tables import as_text
from strictserve.cli.labelled.labels import Sheet
from strictserve.core.errors import StartError
from strictserve.core.pointers import value_at

Result = dict[str, Any]


def results_by_row(results: Sequence[Result], sheet: Sheet, path: Path) -> dict[int, Result]:
    """By each row's index in the sheet. Raises StartError if the results seem to be of other rows."""
    paired = _by_id(results, sheet.lines) or _by_place(results, sheet.lines)
    if not paired:
        raise StartError(
            f"the {len(results):,} results in {path} cannot be matched with the {len(sheet.lines):,} labelled rows. "
            "Extract from the labelled file itself, or give both files the same `id` column."
        )
    if sheet.text_column and (strays := [row for row in paired if not _could_be_of(paired[row], sheet.lines[row])]):
        raise StartError(
            f"the results in {path} are not of the labelled rows: line {sheet.lines[strays[0]].number} of the labels "
            "has another text than its result was copied from. Were the rows sorted or edited since?"
        )
    return paired


def _by_id(results: Sequence[Result], lines: Sequence[Line]) -> dict[int, Result]:
    """An id is compared as text, since a table has "7" where JSON has 7."""
    ids = [[as_text(each).strip() for each in side] for side in ([r.get("id") for r in results], [n.id for n in lines])]
    stated = [[each for each in side if each] for side in ids]
    if not all(side and len(set(side)) == len(side) for side in stated):
        return {}
    by_id = {each: result for each, result in zip(ids[0], results, strict=True) if each}
    paired = {row: by_id[each] for row, each in enumerate(ids[1]) if each in by_id}
    if not paired:
        raise StartError(f"no result has the id of a labelled row: {stated[0][0]!r} is one, and {stated[1][0]!r} one.")
    # Rows with no id can be matched only by their place, which is safe if the rows with one agree on it.
    by_place = _by_place(results, lines)
    return by_place if all(by_place.get(row) is result for row, result in paired.items()) else paired


def _by_place(results: Sequence[Result], lines: Sequence[Line]) -> dict[int, Result]:
    """The files must be as long as each other, or one must be the start of the other, line for line."""
    if len({result["line"] for result in results}) < len(results):
        return {}
    pairs = list(zip(sorted(results, key=lambda result: result["line"]), lines, strict=False))
    if len(results) == len(lines) or all(result["line"] == line.number for result, line in pairs):
        return {row: result for row, (result, _) in enumerate(pairs)}
    return {}


def _could_be_of(result: Result, line: Line) -> bool:
    """A verbatim value stands in its own text."""
    values = [value_at(result.get("value"), pointer) for pointer in result.get("spans") or {}]
    return bool(line.problem) or all(value in line.text for value in values if isinstance(value, str))
