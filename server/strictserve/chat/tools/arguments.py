"""What a tool's schema says about its arguments, for formats that write them one by one."""

import json
import re
from collections.abc import Iterator
from typing import Any

from jsonpointer import resolve_pointer

from strictserve_grammar.analysis import BARE_KEY, JSON_TYPES, KeyedSyntax

Schema = dict[str, Any]

_EVERY_TYPE = frozenset(JSON_TYPES)
_TYPE_NAMES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_MAX_DEPTH = 32
# Each of these can ask for a number of keys, or for keys that are not listed.
_UNWRITABLE = ("minProperties", "maxProperties", "not", "const", "enum", "$dynamicRef")


def argument_types(schema: Any) -> dict[str, list[str]]:
    """The JSON types that each listed argument may have, and perhaps more. Unmarked text is read by them."""
    found: dict[str, frozenset[str]] = {}
    known: dict[int, frozenset[str]] = {}
    for part in _parts(schema):
        for name, value in _members(part, "properties").items():
            found[name] = found.get(name, frozenset()) | _types(value, schema, known)
    for name, value in _members(schema, "properties").items():
        found[name] &= _types(value, schema, known)
    return {name: sorted(types) for name, types in found.items()}


def why_unwritable(source: str, syntax: KeyedSyntax) -> str | None:
    """Why this syntax cannot write all that the schema allows, if it cannot."""
    schema = json.loads(source)
    if '"x-verbatim"' in source:
        return "a tool's arguments are verbatim"
    if syntax.closing_mark and json.dumps(syntax.closing_mark, ensure_ascii=False)[1:-1] in source:
        return "a tool's schema holds the format's closing mark"
    for part in _parts(schema):
        if keyword := next(filter(part.__contains__, _UNWRITABLE), None):
            return f"a tool's parameters have {keyword}"
        required = part["required"] if isinstance(part.get("required"), list) else []
        if not all(re.fullmatch(BARE_KEY, str(name)) for name in (*_members(part, "properties"), *required)):
            return "an argument's name needs quotes"
    return None


def with_sorted_keys(schema: Any) -> Any:
    """For a model that has learnt to write keys in the order of the alphabet."""

    def in_order(value: Schema) -> Schema:
        members = sorted(_members(value, "properties").items())
        return value | {"properties": dict(members)} if members else value

    return json.loads(json.dumps(schema), object_hook=in_order)


def _parts(schema: Any) -> Iterator[Schema]:
    """The schema, and all that may apply to the same object."""
    waiting, seen = [schema], set()
    for part in waiting:
        if isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            yield part
            waiting += [_target(part, schema), *map(part.get, ("if", "then", "else"))]
            waiting += [each for name in ("allOf", "anyOf", "oneOf") for each in _listed(part, name)]
            waiting += [*_members(part, "dependentSchemas").values(), *_members(part, "dependencies").values()]


def _types(schema: Any, root: Any, known: dict[int, frozenset[str]], depth: int = 0) -> frozenset[str]:
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return _EVERY_TYPE
    if id(schema) not in known:
        types = known[id(schema)] = _EVERY_TYPE
        if names := [schema["type"]] if isinstance(schema.get("type"), str) else _listed(schema, "type"):
            types &= {"number" if name == "integer" else str(name) for name in names}
        if values := [schema["const"]] if "const" in schema else _listed(schema, "enum"):
            types &= {_TYPE_NAMES.get(type(value), "null") for value in values}
        for part in (_target(schema, root), *_listed(schema, "allOf")):
            types &= _types(part, root, known, depth + 1)
        for options in filter(None, (_listed(schema, "anyOf"), _listed(schema, "oneOf"))):
            types &= frozenset().union(*(_types(option, root, known, depth + 1) for option in options))
        known[id(schema)] = types | {"null"} if schema.get("nullable") is True else types
    return known[id(schema)]


def _target(schema: Schema, root: Any) -> Any:
    reference = schema.get("$ref")
    if not (isinstance(reference, str) and re.fullmatch(r"#(/[^~]*)?", reference)):
        return None
    return resolve_pointer(root, reference[1:], None)


def _listed(schema: Schema, name: str) -> list[Any]:
    return schema[name] if isinstance(schema.get(name), list) else []


def _members(schema: Any, name: str) -> Schema:
    return schema[name] if isinstance(schema, dict) and isinstance(schema.get(name), dict) else {}
