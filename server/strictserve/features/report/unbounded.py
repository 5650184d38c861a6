"""Values that can go on until the token limit."""

import math
from collections.abc import Iterator
from typing import Any

from strictserve.features.report.model import Finding
from strictserve.features.report.walk import Subschemas, types_of
from strictserve_grammar.analysis import EXPECTATIONS, Location, ScalarError, StringSet

_ADVICE = {
    "string": ("This string can be of any length.", "Add `maxLength`, or use an `enum`, which can also be scored."),
    "array": ("This array can have any number of items.", "Add `maxItems`."),
    "object": ("This object can have any number of keys.", "List its `properties`, or add `maxProperties`."),
}


def unbounded(subschemas: Subschemas) -> Iterator[Finding]:
    known: dict[tuple[str, str], bool] = {}

    def is_bounded(location: Location, kind: str, depth: int = 0) -> bool:
        if not isinstance(location.schema, dict) or depth > 100:
            return location.schema is False
        if (key := (location.pointer, kind)) not in known:
            known[key] = False  # For a cycle of references.
            verdicts = {
                keyword: [is_bounded(part, kind, depth + 1) for part in subschemas.parts(location, keyword)]
                for keyword in ("allOf", "$ref", "anyOf", "oneOf")
            }
            by_branches = any(verdicts[keyword] and all(verdicts[keyword]) for keyword in ("anyOf", "oneOf"))
            known[key] = by_branches or any(verdicts["allOf"] + verdicts["$ref"]) or _bounds(location.schema, kind)
        return known[key]

    for location, around, is_test in subschemas:
        if is_test:
            continue
        if not around and EXPECTATIONS.keys().isdisjoint(location.schema):
            yield Finding("note", "unbounded_value", location.pointer, "This can be any JSON value.", "Add a `type`.")
        for kind in types_of(location.schema):
            if kind in _ADVICE and not any(is_bounded(each, kind) for each in (location, *around)):
                yield Finding("note", f"unbounded_{kind}", location.pointer, *_ADVICE[kind])


def _bounds(schema: dict[str, Any], kind: str) -> bool:
    if "enum" in schema or "const" in schema or kind not in (types_of(schema) or [kind]):
        return True
    if kind == "string":
        return "maxLength" in schema or _has_longest(schema)
    if kind == "array":
        is_closed = any(schema.get(keyword) is False for keyword in ("items", "additionalItems", "unevaluatedItems"))
        return (
            "maxItems" in schema or is_closed or (schema.get("uniqueItems") is True and _is_listed(schema.get("items")))
        )
    others = schema.get("additionalProperties", schema.get("unevaluatedProperties", not schema.get("properties")))
    is_closed = others is False and not schema.get("patternProperties")
    return "maxProperties" in schema or is_closed or _is_listed(schema.get("propertyNames"))


def _is_listed(schema: Any) -> bool:
    return isinstance(schema, dict) and "enum" in schema


def _has_longest(schema: dict[str, Any]) -> bool:
    try:
        sets = [
            StringSet.from_format(str(schema.get("format"))),
            StringSet.from_pattern(str(schema.get("pattern", ""))),
        ]
    except ScalarError:
        return True  # The refusal says all there is to say.
    return any(strings and strings.inner.longest < math.inf for strings in sets)
