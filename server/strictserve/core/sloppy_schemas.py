"""Reads an invalid schema as it was meant, where it has one clear meaning. A valid schema is never changed."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from strictserve.core.unknown_fields import JSON_TYPES

_MAPS = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems", "items"}
_SINGLES = {
    *("items", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
# Not `const`, whose null is a value, nor `type`, whose null may be YAML's way to say "null".
_NEVER_NULL = {
    *(*_MAPS, *_LISTS, *_SINGLES, *_COUNTS, "required", "enum", "pattern", "format", "uniqueItems", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "dependentRequired", "$ref"),
}
_LEFT_OUT = object()


# A parent's path and one more step. Pointers as text would take memory for each step of each of them.
Path = tuple["Path", str | int] | None


class Correction(NamedTuple):
    path: Path
    message: str
    fix: str

    @property
    def pointer(self) -> str:
        steps, path = [], self.path
        while path:
            path, step = path
            steps.append("/" + str(step).replace("~", "~0").replace("/", "~1"))
        return "".join(reversed(steps))


def as_meant(schema: Any) -> tuple[Any, list[Correction]]:
    """What is ambiguous stays as it is, for the compiler to refuse."""
    reader = _Reader()
    return reader.schema(schema, None), reader.corrections


def with_stray_keywords(parameters: Any, function: Mapping[str, Any]) -> tuple[Any, list[Correction]]:
    """A function's `parameters`, with keywords that stand beside them moved in. Raises ValueError if unclear."""
    corrections = []
    for keyword in ("required", "additionalProperties"):
        stray = function.get(keyword)
        if stray in (None, [], {}) or (keyword == "required" and stray is False):
            continue
        if not (isinstance(parameters, dict) and _belongs(keyword, stray, parameters)):
            raise ValueError(f"`{keyword}` stands beside `parameters`, and does not fit them. Move it into them")
        parameters = {**parameters, keyword: parameters.get(keyword) or stray}
        message = f"`{keyword}` stands beside `parameters`, and is read as part of them."
        corrections.append(Correction((None, keyword), message, "Move it into `parameters`."))
    return parameters, corrections


def _belongs(keyword: str, stray: Any, parameters: dict[str, Any]) -> bool:
    own, properties = parameters.get(keyword), parameters.get("properties")
    if keyword == "additionalProperties":
        return isinstance(stray, bool) and own in (None, stray)
    return (
        _is_names(stray)
        and isinstance(properties, dict)
        and properties.keys() >= set(stray)
        and (not own or (_is_names(own) and set(own) >= set(stray)))
    )


class _Reader:
    def __init__(self) -> None:
        self.corrections: list[Correction] = []

    def schema(self, schema: Any, path: Path) -> Any:
        if schema == []:
            return self._corrected({}, path, "`[]` is read as `{}`.", "Write `{}`.")
        if not isinstance(schema, dict):
            return schema
        if isinstance(schema.get("properties"), dict):
            schema = self._with_flags_lifted(schema, path)
        read = ((keyword, self._value(keyword, value, path)) for keyword, value in schema.items())
        return {keyword: value for keyword, value in read if value is not _LEFT_OUT}

    def _value(self, keyword: str, value: Any, parent: Path) -> Any:
        if keyword != "type" and keyword not in _NEVER_NULL:
            return value
        path = (parent, keyword)
        if _says_nothing(keyword, value):
            return self._corrected(_LEFT_OUT, path, f"This `{keyword}` is read as absent.", "Leave it out.")
        if keyword == "type":
            meant = [_type_name(name) for name in value] if isinstance(value, list) else value and _type_name(value)
            return value if meant == value else self._corrected(meant, path, *_respelled(meant))
        if keyword in _COUNTS and isinstance(value, str) and value.isascii() and value.isdecimal() and len(value) < 20:
            return self._corrected(int(value), path, "This string is read as a number.", "Leave out the quotes.")
        if keyword in _MAPS and isinstance(value, dict):
            return {name: self._member(keyword, name, each, path) for name, each in value.items()}
        if keyword in _LISTS and isinstance(value, list):
            return [self.schema(each, (path, index)) for index, each in enumerate(value)]
        return self.schema(value, path) if keyword in _SINGLES or keyword in _MAPS else value

    def _member(self, keyword: str, name: str, value: Any, parent: Path) -> Any:
        # These lists hold names: those that a property depends on, or a `required` that has slipped one level.
        if isinstance(value, list) and (keyword == "dependencies" or name == "required"):
            return value
        return self.schema(value, (parent, name))

    def _with_flags_lifted(self, schema: dict[str, Any], path: Path) -> dict[str, Any]:
        """Draft 3's `required: true` on a property, as a name in its object's list."""
        flags = {
            name: each["required"]
            for name, each in schema["properties"].items()
            if isinstance(each, dict) and isinstance(each.get("required"), bool)
        }
        listed = schema.get("required") or []
        if not (flags and _is_names(listed)):
            return schema
        properties, required = dict(schema["properties"]), dict.fromkeys(listed)
        for name, flag in flags.items():
            if name in required and not flag:
                continue
            properties[name] = {keyword: value for keyword, value in properties[name].items() if keyword != "required"}
            required |= {name: None} if flag else {}
            message = f"This flag is read as making `{name}` {'required' if flag else 'optional'}."
            fix = "Remove it, and list the required names in the object's own `required`."
            self.corrections.append(Correction((((path, "properties"), name), "required"), message, fix))
        return {**schema, "properties": properties, **({"required": list(required)} if required else {})}

    def _corrected(self, meant: Any, path: Path, message: str, fix: str) -> Any:
        self.corrections.append(Correction(path, message, fix))
        return meant


def _says_nothing(keyword: str, value: Any) -> bool:
    """How Go writes a field that was never set, and Lua an empty list."""
    return value == "" if keyword == "type" else value is None or (keyword == "required" and value == {})


def _respelled(types: Any) -> tuple[str, str]:
    return f"This `type` is read as {json.dumps(types)}.", "Write a type's name as a string in lower case."


def _type_name(name: Any) -> Any:
    if name is None:
        return "null"
    return name.lower() if isinstance(name, str) and name.lower() in JSON_TYPES else name


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)
