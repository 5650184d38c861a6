"""Finds what a `$ref` points to. Only the schema itself is searched: nothing is ever fetched."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from strictserve_grammar.base.errors import below

_VERSIONS = {"draft-03": 4, "draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019, "2020-12": 2020}
_MAPS_OF_SCHEMAS = {"$defs", "definitions", "properties", "patternProperties", "dependencies", "dependentSchemas"}
_HOLDERS_OF_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}


@dataclass(eq=False)
class Resource:
    """The root, or a subschema with an `$id`. `version` is JSON Schema's, such as 7 or 2020, if one is declared."""

    schema: Any
    pointer: str
    uri: str
    version: int | None


class Location(NamedTuple):
    schema: Any
    pointer: str
    resource: Resource

    def child(self, step: str | int) -> "Location":
        schema = self.schema[step]
        pointer = below(self.pointer, step)
        if isinstance(schema, dict) and ("$id" in schema or "id" in schema):
            uri = _identifier(schema, self.resource.version).partition("#")[0]
            if uri:
                version = declared_version(schema) or self.resource.version
                return Location(schema, pointer, Resource(schema, pointer, _join(self.resource.uri, uri), version))
        return Location(schema, pointer, self.resource)


class References:
    def __init__(self, schema: Any) -> None:
        version = declared_version(schema)
        uri = _identifier(schema, version).partition("#")[0] if isinstance(schema, dict) else ""
        self.root = Location(schema, "", Resource(schema, "", uri, version))

    def resolve(self, reference: str, origin: Resource) -> Location:
        """Raises LookupError with the cause."""
        uri, _, fragment = reference.partition("#")
        fragment = unquote(fragment)
        if uri and (uri := _join(origin.uri, uri)) != origin.uri:
            if (uri, "") not in self._named:
                raise LookupError("points outside the schema, and nothing is fetched")
            origin = self._named[uri, ""].resource
        if fragment and not fragment.startswith("/"):
            if (origin.uri, fragment) not in self._named:
                raise LookupError("names an anchor that the schema does not have")
            return self._named[origin.uri, fragment]
        location = Location(origin.schema, origin.pointer, origin)
        for step in fragment.split("/")[1:]:
            location = _descend(location, step.replace("~1", "/").replace("~0", "~"))
        return location

    def resolve_dynamic(self, reference: str, origin: Resource, anchor_keyword: str) -> Location:
        """The target, where it is the same on every path to the reference."""
        target = self.resolve(reference, origin)
        anchor = target.schema.get(anchor_keyword) if isinstance(target.schema, dict) else None
        if anchor is not True and anchor != reference.partition("#")[2]:
            return target
        rivals = [place for place in self._subschemas if place.schema.get(anchor_keyword) == anchor]
        outermost = [place for place in rivals if place.resource is self.root.resource]
        if not outermost and len(rivals) > 1:
            raise LookupError("has a target that depends on the path taken to it")
        return outermost[0] if outermost else target

    @cached_property
    def _subschemas(self) -> list[Location]:
        return list(_walk(self.root))

    @cached_property
    def _named(self) -> dict[tuple[str, str], Location]:
        """Subschemas by resource and anchor. A resource itself has the empty anchor."""
        named: dict[tuple[str, str], Location] = {}
        for place in self._subschemas:
            schema, resource = place.schema, place.resource
            old_style = _identifier(schema, resource.version).partition("#")[2]
            anchors = [name for name in (schema.get("$anchor"), schema.get("$dynamicAnchor"), old_style) if name]
            for anchor in [*anchors, ""] if schema is resource.schema else anchors:
                named.setdefault((resource.uri, str(anchor)), place)
        return named


def declared_version(schema: Any) -> int | None:
    declared = str(schema.get("$schema", "")) if isinstance(schema, dict) else ""
    return next((version for mark, version in _VERSIONS.items() if mark in declared), None)


def _identifier(schema: dict[str, Any], version: int | None) -> str:
    if version is not None and version <= 7 and "$ref" in schema:
        return ""
    identifier = schema.get("id" if version == 4 else "$id")
    return identifier if isinstance(identifier, str) else ""


def _join(base: str, reference: str) -> str:
    try:
        return urljoin(base, reference)
    except ValueError:
        return reference


def _descend(location: Location, step: str) -> Location:
    container = location.schema
    if isinstance(container, dict) and step in container:
        return location.child(step)
    if isinstance(container, list) and step in map(str, range(len(container))):
        return location.child(int(step))
    raise LookupError("points to a place that the schema does not have")


def _walk(location: Location) -> Iterator[Location]:
    if isinstance(location.schema, list):
        for position in range(len(location.schema)):
            yield from _walk(location.child(position))
    elif isinstance(location.schema, dict):
        yield location
        for keyword, value in location.schema.items():
            if keyword in _MAPS_OF_SCHEMAS and isinstance(value, dict):
                for name in value:
                    yield from _walk(location.child(keyword).child(name))
            elif keyword in _HOLDERS_OF_SCHEMAS:
                yield from _walk(location.child(keyword))
