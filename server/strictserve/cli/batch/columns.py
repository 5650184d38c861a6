"""Results as the rows of a table: the input's columns, one for each field, and `error`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from strictserve.cli.batch.tables import as_text, find_column
from strictserve.core.pointers import child, is_within
from strictserve_grammar.analysis import Location, References

Result = dict[str, Any]

_ANY = "any"
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
# A schema may refer to itself.
_DEEPEST_SCHEMA = 6


class Column(NamedTuple):
    name: str
    read: Callable[[Result], Any]
    kind: str | None = "string"
    """Its cells' JSON type, for a format that has types. None if they may have several."""


def task_columns(task: dict[str, Any]) -> list[Column]:
    """All that a table adds to its input's columns. The last is `overruled`."""
    *columns, error = result_columns(task["schema"])
    if task.get("confidence"):
        columns += confidence_columns(
            task["schema"], with_review=bool((task.get("calibration") or {}).get("precision"))
        )
    return [*columns, error, Column("overruled", _overruled)]


def result_columns(schema: Any) -> list[Column]:
    """One for each property that the root lists. Whatever else it may hold goes under `value`."""
    references, names = References(schema), root_keys(schema)
    places = list(_applied_at_root(references))
    parts = [place.schema for place in places]

    def kind(name: str) -> str | None:
        listing = [place.child("properties") for place in places if isinstance(place.schema.get("properties"), dict)]
        return _kind_of((each.child(name) for each in listing if name in each.schema), references)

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
    columns = [Column(name, partial(field, name), kind(name)) for name in names]
    if has_rest:
        columns.append(Column("value", rest, None if names else _kind_of([references.root], references)))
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
    pointers = {f"{name} confidence": child("", name) for name in names if len(names) > 1} | {"confidence": ""}
    columns = [Column(name, partial(least, pointer), "number") for name, pointer in pointers.items()]
    return [*columns, *[Column("review", review)] * with_review]


def root_keys(schema: Any) -> list[str]:
    places = _applied_at_root(References(schema))
    return list(dict.fromkeys(name for place in places for name in _named_keys(place.schema)))


def column_names(inputs: Iterable[str], added: Iterable[str]) -> list[str]:
    """The input's columns keep their names, and an added one gives way."""
    names = list(inputs)
    for name in added:
        while find_column(names, name):
            name += " (extracted)"
        names.append(name)
    return names


def _overruled(result: Result) -> str | None:
    """Such as `total: 1,859 (chosen)`, for each value that is not as the model wrote it."""
    values = result.get("overruled", {}).items()
    notes = (
        f"{pointer[1:] or 'value'}: {as_text(each.get('text'))} ({each.get('outcome')})" for pointer, each in values
    )
    return "; ".join(notes) or None


def _kind_of(places: Iterable[Location], references: References) -> str | None:
    """The one JSON type, besides null, of the values that any of these schemas allows."""
    kinds = {kind for place in places for kind in _kinds(place, references, depth=0)} - {"null"}
    if {"integer", "number"} <= kinds:
        kinds.remove("integer")
    return kinds.pop() if len(kinds) == 1 and kinds != {_ANY} else None


def _kinds(place: Location, references: References, depth: int) -> set[str]:
    """May name more types than the schema allows, but never fewer. An array of strings is `string[]`."""
    if not isinstance(schema := place.schema, dict) or depth > _DEEPEST_SCHEMA:
        return {_ANY}
    if isinstance(values := [schema["const"]] if "const" in schema else schema.get("enum"), list):
        return {_JSON_TYPES.get(type(value), _ANY) for value in values}
    if isinstance(stated := schema.get("type"), str | list):
        kinds = {stated} if isinstance(stated, str) else set(map(str, stated))
        if "array" in kinds and "items" in schema and "prefixItems" not in schema:
            items = _kinds(place.child("items"), references, depth + 1) - {"null"}
            kinds = kinds - {"array"} | {f"{item}[]" for item in items}
        return kinds
    with suppress(LookupError):
        return _kinds(references.resolve(str(schema["$ref"]), place.resource), references, depth + 1)
    for keyword in ("anyOf", "oneOf", "allOf"):
        if isinstance(schema.get(keyword), list):
            branches = map(place.child(keyword).child, range(len(schema[keyword])))
            return {kind for branch in branches for kind in _kinds(branch, references, depth + 1)}
    return {_ANY}


def _named_keys(schema: dict[str, Any]) -> Iterator[str]:
    for keyword in ("properties", "required"):
        if isinstance(names := schema.get(keyword), dict | list):
            yield from map(str, names)


def _applied_at_root(references: References) -> Iterator[Location]:
    """The schema may be invalid: the server says so."""
    places: list[Location] = [references.root]
    seen = set()
    for place in places:  # Grows as it is read.
        if not isinstance(part := place.schema, dict) or place.pointer in seen:
            continue
        seen.add(place.pointer)
        yield place
        with suppress(LookupError):
            places.append(references.resolve(str(part["$ref"]), place.resource))
        places += [place.child(keyword) for keyword in ("then", "else") if keyword in part]
        for keyword in ("allOf", "anyOf", "oneOf"):
            if isinstance(part.get(keyword), list):
                places += map(place.child(keyword).child, range(len(part[keyword])))
