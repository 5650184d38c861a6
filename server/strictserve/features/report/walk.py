"""The subschemas that a schema's root reaches. The schema may be invalid: what makes no sense is passed over."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from strictserve_grammar.analysis import Location, References

_IN_PLACE = ("allOf", "anyOf", "oneOf", "then", "else", "if", "not", "dependentSchemas", "dependencies")
_INSIDE = (
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("prefixItems", "items", "additionalItems", "unevaluatedItems", "contains"),
)
_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_TESTS = ("if", "not", "contains", "propertyNames")


class Subschema(NamedTuple):
    """`around` holds those that led here and speak of the same value. A test describes no value of its own."""

    location: Location
    around: tuple[Location, ...]
    is_test: bool


class Subschemas:
    def __init__(self, schema: Any) -> None:
        self._references = References(schema)
        self._found: dict[str, Subschema] = {}
        pending = [Subschema(self._references.root, (), False)]
        while pending:
            location, around, is_test = subschema = pending.pop()
            if not isinstance(location.schema, dict) or location.pointer in self._found:
                continue
            self._found[location.pointer] = subschema
            for keyword in reversed([key for key in location.schema if key in ("$ref", *_IN_PLACE, *_INSIDE)]):
                context = () if keyword in _INSIDE else (*around, location)
                parts = reversed(self.parts(location, keyword))
                pending += [Subschema(part, context, is_test or keyword in _TESTS) for part in parts]

    def __iter__(self) -> Iterator[Subschema]:
        return iter(self._found.values())

    def parts(self, location: Location, keyword: str) -> list[Location]:
        if (value := location.schema.get(keyword)) is None:
            return []
        if keyword == "$ref":
            try:
                return [self._references.resolve(str(value), location.resource)]
            except (LookupError, RecursionError):
                return []
        holder = location.child(keyword)
        if keyword in _MAPS:
            return [holder.child(name) for name in value] if isinstance(value, dict) else []
        return [holder.child(index) for index in range(len(value))] if isinstance(value, list) else [holder]

    def merged(self, locations: tuple[Location, ...], keywords: tuple[str, ...]) -> Iterator[Location]:
        """These, and all that they reach through the keywords."""
        pending, seen = list(locations), set()
        while pending:
            if isinstance((location := pending.pop()).schema, dict) and location.pointer not in seen:
                seen.add(location.pointer)
                yield location
                pending += [part for keyword in keywords for part in self.parts(location, keyword)]


def types_of(schema: dict[str, Any]) -> list[str]:
    types = schema.get("type")
    return [name for name in (types if isinstance(types, list) else [types]) if isinstance(name, str)]
