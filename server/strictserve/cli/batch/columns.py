"""Results as the rows of a table: the input's columns, one for each field, and `error`."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from strictserve.cli.batch.inputs import Line
from strictserve.cli.batch.tables import as_text, find_column
from strictserve.core.pointers import child, is_within
from strictserve_grammar.analysis import Location, References

Result = dict[str, Any]

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class Column(NamedTuple):
    name: str
    read: Callable[[Result], Any]


def result_columns(schema: Any) -> list[Column]:
    """One for each property that the root lists. Whatever else it may hold goes under `value`."""
    parts, names = list(_applied_at_root(schema)), root_keys(schema)

    def field(name: str, result: Result) -> Any:
        return value.get(name) if isinstance(value := result.get("value"), dict) else None

    def rest(result: Result) -> Any:
        if not (names and isinstance(value := result.get("value"), dict)):
            return result.get("value")
        return {name: member for name, member in value.items() if name not in names} or None

    has_rest = not names or any(
        part.get("additionalProperties")
        or part.get("patternProperties")
        or part.get("type") not in (None, "object", "null")
        for part in parts
    )
    columns = [Column(name, partial(field, name)) for name in names] + [Column("value", rest)] * has_rest
    return [*columns, Column("error", lambda result: result.get("error", {}).get("message"))]


def confidence_columns(schema: Any, with_review: bool) -> list[Column]:
    """A row is as sure as its least sure value, and so is a field that holds several."""

    def least(pointer: str, result: Result) -> float | None:
        within = [each for place, each in result.get("confidence", {}).items() if is_within(place, pointer)]
        return round(min(within), 4) if within else None

    def review(result: Result) -> str:
        # An empty cell means accepted, so neither a failure nor the whole answer's empty pointer may leave one.
        return ", ".join(pointer[1:] or "value" for pointer in result["review"]) if "review" in result else "error"

    names = root_keys(schema)
    columns = [Column(f"{name} confidence", partial(least, child("", name))) for name in names if len(names) > 1]
    return [*columns, Column("confidence", partial(least, "")), *[Column("review", review)] * with_review]


def root_keys(schema: Any) -> list[str]:
    return list(dict.fromkeys(name for part in _applied_at_root(schema) for name in _named_keys(part)))


class TableLayout:
    def __init__(self, lines: Sequence[Line], columns: Sequence[Column], separator: str) -> None:
        self._inputs = list(dict.fromkeys(name for line in lines for name in line.cells))
        self._columns, self._separator = columns, separator

    def header(self) -> bytes:
        names = self._inputs.copy()
        for name, _ in self._columns:
            while find_column(names, name):
                name += " (extracted)"
            names.append(name)
        return "\ufeff".encode() + self._row(names)  # Without the mark, Excel reads the file in a local code page.

    def row(self, line: Line, result: Result) -> bytes:
        return self._row([*map(line.cells.get, self._inputs), *(column.read(result) for column in self._columns)])

    def _row(self, cells: Iterable[Any]) -> bytes:
        row = io.StringIO()
        csv.writer(row, delimiter=self._separator).writerow(_never_a_formula(as_text(cell)) for cell in cells)
        return row.getvalue().encode(errors="replace")


def _never_a_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def _named_keys(schema: dict[str, Any]) -> Iterator[str]:
    for keyword in ("properties", "required"):
        if isinstance(names := schema.get(keyword), dict | list):
            yield from map(str, names)


def _applied_at_root(schema: Any) -> Iterator[dict[str, Any]]:
    """The schema may be invalid: the server says so."""
    references = References(schema)
    places: list[Location] = [references.root]
    seen = set()
    for place in places:  # Grows as it is read.
        if not isinstance(part := place.schema, dict) or place.pointer in seen:
            continue
        seen.add(place.pointer)
        yield part
        with suppress(LookupError):
            places.append(references.resolve(str(part["$ref"]), place.resource))
        places += [place.child(keyword) for keyword in ("then", "else") if keyword in part]
        for keyword in ("allOf", "anyOf", "oneOf"):
            if isinstance(part.get(keyword), list):
                places += map(place.child(keyword).child, range(len(part[keyword])))
