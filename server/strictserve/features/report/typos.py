"""What a schema's author probably meant to be enforced, and is not."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from strictserve.core.sloppy_schemas import Correction
from strictserve.features.report.model import Finding
from strictserve.features.report.walk import Subschema, Subschemas, types_of
from strictserve_grammar.analysis import EXPECTATIONS, Location, StringSet, below

_ANNOTATIONS = (
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$comment", "$defs"),
    *("definitions", "title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly"),
    *("contentSchema", "nullable", "discriminator", "externalDocs", "xml"),
)
_KNOWN = (*EXPECTATIONS, *_ANNOTATIONS)
_FORMATS = (
    *("date", "time", "date-time", "time-local", "date-time-local", "duration"),
    *("email", "hostname", "ipv4", "ipv6", "uri", "uuid", "regex"),
)
_SYNONYMS = {"min": "minimum", "max": "maximum", "ge": "minimum", "le": "maximum", "regex": "pattern"}
_SYNONYMS |= {"choices": "enum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum", "url": "uri"}
# Keywords that say the same of different types stand in one column.
_APPLIES_TO = {
    "string": ("minLength", "maxLength", "pattern"),
    "array": ("minItems", "maxItems", "items", "prefixItems", "uniqueItems", "contains"),
    "object": ("minProperties", "maxProperties", "properties", "required", "patternProperties"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_SAME_VALUE = ("allOf", "anyOf", "oneOf", "$ref", "then", "else")


def typos(subschemas: Subschemas) -> Iterator[Finding]:
    for subschema in subschemas:
        yield from _unknown_keywords(subschema.location)
        yield from _idle_keywords(subschema.location)
        yield from _unlisted_required(subschema, subschemas)


def sloppy(corrections: Iterable[Correction]) -> Iterator[Finding]:
    return (Finding("warning", "sloppy", each.pointer, each.message, each.fix) for each in corrections)


def _unknown_keywords(location: Location) -> Iterator[Finding]:
    for key, value in location.schema.items():
        if key in _KNOWN or key.startswith("x-"):
            continue
        pointer, message = below(location.pointer, key), f"`{key}` is no keyword, so it is ignored."
        if meant := _nearest_keyword(key):
            yield Finding("warning", "typo", pointer, message, f"Did you mean `{meant}`?")
        elif isinstance(value, dict) and "type" in value:
            yield Finding("warning", "typo", pointer, message, "If it is a field, move it into `properties`.")
        else:
            yield Finding("note", "unknown_keyword", pointer, message, f"Remove it, or name it `x-{key}`.")


def _idle_keywords(location: Location) -> Iterator[Finding]:
    schema, pointer, resource = location
    types = ["number" if name == "integer" else name for name in types_of(schema)]
    for key in schema:
        owner = next((name for name, keywords in _APPLIES_TO.items() if key in keywords), None)
        if "$ref" in schema and key != "$ref" and key in EXPECTATIONS and (resource.version or 2020) <= 7:
            message = f"Draft {resource.version} ignores `{key}` beside `$ref`."
            yield Finding("warning", "ignored", below(pointer, key), message, "Put the `$ref` inside an `allOf`.")
        elif owner and types and owner not in types:
            column = _APPLIES_TO[owner].index(key)
            meant = _APPLIES_TO[types[0]][column] if column < 2 and types[0] in _APPLIES_TO else None
            fix = f"Did you mean `{meant}`?" if meant else "Remove it, or correct `type`."
            yield Finding("warning", "ignored", below(pointer, key), f"`{key}` applies only to {owner}s.", fix)
    name = schema.get("format")
    if isinstance(name, str) and (not types or "string" in types) and StringSet.from_format(name) is None:
        meant = _nearest(name, _FORMATS)
        fix = f"Did you mean `{meant}`?" if meant else "Add a `pattern` that says what it means."
        yield Finding("warning", "ignored", f"{pointer}/format", f"The format `{name}` is not enforced.", fix)
    if isinstance(properties := schema.get("properties"), dict) and isinstance(properties.get("required"), list):
        message = "This list is read as a field named `required`."
        yield Finding("warning", "typo", f"{pointer}/properties/required", message, "Move it beside `properties`.")


def _unlisted_required(subschema: Subschema, subschemas: Subschemas) -> Iterator[Finding]:
    location, around, _ = subschema
    required, own = location.schema.get("required"), location.schema.get("properties")
    if not isinstance(required, list):
        return
    names = {index: name for index, name in enumerate(required) if isinstance(name, str)}
    if isinstance(own, dict) and own.keys() >= set(names.values()):
        return
    stated = [each.schema.get("properties") for each in subschemas.merged((*around, location), _SAME_VALUE)]
    listed = {name: None for properties in stated if isinstance(properties, dict) for name in properties}
    for index, name in names.items():
        if listed and name not in listed:
            meant = _nearest(name, listed)
            fix = f"Did you mean `{meant}`?" if meant else "Add it to `properties`, or remove it here."
            message = f"`{name}` is required, but is not in `properties`."
            yield Finding("warning", "typo", f"{location.pointer}/required/{index}", message, fix)


@lru_cache(maxsize=1024)
def _nearest_keyword(key: str) -> str | None:
    return _nearest(key, _KNOWN)


def _nearest(word: str, known: Collection[str]) -> str | None:
    if _SYNONYMS.get(word, word) in known:
        return _SYNONYMS.get(word, word)
    # A word that only contains a keyword, as `notes` holds `not`, is no misspelling of it.
    folded = {_fold(name): name for name in known if len(_fold(word)) - len(name) <= max(1, len(name) // 4)}
    return next((folded[near] for near in difflib.get_close_matches(_fold(word), folded, 1, 0.75)), None)


def _fold(word: str) -> str:
    return word.lower().replace("_", "").replace("-", "")
