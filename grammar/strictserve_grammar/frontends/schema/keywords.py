"""Which keywords constrain a value, what each may hold, and which versions of JSON Schema have it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

TYPE_NAMES = frozenset({"null", "boolean", "integer", "number", "string", "array", "object"})


class Expectation(NamedTuple):
    description: str
    holds: Callable[[Any], bool]


def _is_number(value: Any) -> bool:
    return type(value) is int or (isinstance(value, float) and math.isfinite(value))


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_types(value: Any) -> bool:
    if isinstance(value, str):
        return value in TYPE_NAMES
    return _is_names(value) and bool(value) and TYPE_NAMES.issuperset(value)


_SCHEMA = Expectation("a schema", lambda value: isinstance(value, dict | bool))
_SCHEMAS = Expectation("a non-empty list of schemas", lambda value: isinstance(value, list) and bool(value))
_MAP = Expectation("an object", lambda value: isinstance(value, dict))
_TEXT = Expectation("a string", lambda value: isinstance(value, str))
_FLAG = Expectation("true or false", lambda value: isinstance(value, bool))
_NUMBER = Expectation("a number", _is_number)
_BOUND = Expectation("a number", lambda value: _is_number(value) or isinstance(value, bool))
_COUNT = Expectation("a whole number, 0 or more", lambda value: _is_number(value) and value >= 0 and value % 1 == 0)

EXPECTATIONS = {
    "type": Expectation(f"one of {', '.join(sorted(TYPE_NAMES))}, or a list of them", _is_types),
    "enum": Expectation("a list", lambda value: isinstance(value, list)),
    "const": Expectation("a JSON value", lambda value: True),
    "required": Expectation("a list of property names", _is_names),
    "items": Expectation("a schema or a list of schemas", lambda value: isinstance(value, dict | bool | list)),
    "prefixItems": Expectation("a list of schemas", lambda value: isinstance(value, list)),
    "multipleOf": Expectation("a number above 0", lambda value: _is_number(value) and value > 0),
    "uniqueItems": _FLAG,
    "x-verbatim": _FLAG,
    **dict.fromkeys(("minimum", "maximum"), _NUMBER),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), _BOUND),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _COUNT),
    **dict.fromkeys(("minProperties", "maxProperties", "minContains", "maxContains"), _COUNT),
    **dict.fromkeys(("pattern", "format", "$ref", "$dynamicRef", "$recursiveRef"), _TEXT),
    **dict.fromkeys(("contentEncoding", "contentMediaType"), _TEXT),
    **dict.fromkeys(("allOf", "anyOf", "oneOf"), _SCHEMAS),
    **dict.fromkeys(("properties", "patternProperties"), _MAP),
    **dict.fromkeys(("dependencies", "dependentRequired", "dependentSchemas"), _MAP),
    **dict.fromkeys(("not", "if", "then", "else", "contains", "propertyNames"), _SCHEMA),
    **dict.fromkeys(("additionalProperties", "additionalItems", "unevaluatedProperties", "unevaluatedItems"), _SCHEMA),
}

_VERSIONS_WITH = {
    **dict.fromkeys(("const", "contains", "propertyNames"), (6, 7, 2019, 2020)),
    "if": (7, 2019, 2020),
    "dependencies": (4, 6, 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), (2019, 2020)),
    **dict.fromkeys(("unevaluatedProperties", "unevaluatedItems"), (2019, 2020)),
    "$recursiveRef": (2019,),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), (2020,)),
}


def version_lacks(version: int | None, keyword: str) -> bool:
    """A schema that declares no version is read as 2020-12."""
    return keyword in _VERSIONS_WITH and (version or 2020) not in _VERSIONS_WITH[keyword]
