"""Decides what becomes of a field that we do not know: it is ignored and named, unless it might be a constraint."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import regex

from strictserve.core.admission import current_request
from strictserve.core.errors import ApiError
from strictserve.core.limits import MAX_UNKNOWN_FIELDS

JSON_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")

# Ours, and those of other servers that we do not enforce.
_CONSTRAINTS = (
    *("response_format", "text_format", "structured_outputs", "structural_tag", "json_schema", "json_object"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "regex", "ebnf", "grammar"),
    *("response_schema", "response_json_schema", "response_model", "json_mode", "input_schema"),
    *("allowed_token_ids", "bad_words", "tool_choice"),
)
# Common words. Deep inside an unknown value, or with a value such as "markdown", they mean something else.
_OUTER_CONSTRAINTS = ("tools", "functions", "function_call", "choice")
_FORMATS = ("format", "schema", "output_format", "response_mime_type")
_TELLING_WORDS = {"schema", "grammar", "regex", "regexp", "gbnf", "lark", "guided", "constraint", "constraints"}
_HARMLESS = {"guided_decoding_backend", "guided_whitespace_pattern", "schema_version"}
_CONSTRAINT_TYPES = {*JSON_TYPES, "json", "json_object", "json_schema", "regex", "grammar", "structural_tag"}
_CONSTRAINT_TEXT = re.compile(
    r'\s*+(?:\{\s*+"(?:type"\s*+:\s*+"(?:object|array|json)|properties"|\$schema"|\$defs")|root\s*+::=)'
)
_NAME_CHARACTERS = 64


def pass_over_others(fields: Mapping[str, Any], known: Collection[str], place: str = "") -> None:
    """Ignores each field that is not known, or raises ApiError at one that must not be ignored."""
    for name, value in fields.items():
        if name in known or value is None:
            continue
        param = f"{place}.{name[:_NAME_CHARACTERS]}".removeprefix(".")
        if is_strict():
            raise ApiError(f"Unknown parameter: {param}.", param=param, code="unknown_parameter")
        if might_be_constraint(name, value):
            meant = _nearest(_fold(name), _CONSTRAINTS + _OUTER_CONSTRAINTS)
            hint = f" Did you mean {meant}?" if meant and meant != name else ""
            message = f"Unknown parameter: {param}. It looks like a constraint, which would go unenforced.{hint}"
            raise ApiError(message, param=param, code="unknown_parameter")
        note_ignored(param)


def is_strict() -> bool:
    context = current_request.get()
    return bool(context and context.strict_fields)


def note_ignored(param: str) -> None:
    """For the reply's header, the log and the metrics. Of the same field in many items, the first is named."""
    if context := current_request.get():
        name = quote(param[: 2 * _NAME_CHARACTERS], safe="[]$")[: 2 * _NAME_CHARACTERS]
        context.ignored.setdefault(re.sub(r"\[\d+\]", "[]", name), name)
        if len(context.ignored) > MAX_UNKNOWN_FIELDS:
            message = f"The request has more than {MAX_UNKNOWN_FIELDS} unknown fields, such as {name}."
            raise ApiError(message, param=name, code="unknown_parameter")


def might_be_constraint(name: str, value: Any) -> bool:
    if _is_unset(value) or name in _HARMLESS:
        return False
    folded, words = _fold(name), re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name[:_NAME_CHARACTERS])
    return bool(
        _nearest(folded, _CONSTRAINTS + _OUTER_CONSTRAINTS)
        or (_nearest(folded, _FORMATS) and _names_a_format(value))
        or not _TELLING_WORDS.isdisjoint(map(str.lower, words))
        or (isinstance(value, str) and _CONSTRAINT_TEXT.match(value))
        or _holds_constraint(value)
    )


def is_near(name: str, known: tuple[str, ...]) -> bool:
    return _nearest(_fold(name), known) is not None


def _holds_constraint(value: Any) -> bool:
    if isinstance(value, list):
        return any(_holds_constraint(each) for each in value if isinstance(each, dict | list))
    if not isinstance(value, dict):
        return False
    return _is_shaped_like_schema(value) or any(
        (name := _fold(key)) in _FOLDED_CONSTRAINTS
        or (name in _FOLDED_FORMATS and _names_a_format(each))
        or _holds_constraint(each)
        for key, each in value.items()
        if not _is_unset(each)
    )


def _is_shaped_like_schema(value: dict[str, Any]) -> bool:
    stated, properties = value.get("type"), value.get("properties")
    types = stated[: len(JSON_TYPES)] if isinstance(stated, list) else [stated]
    return (
        any(isinstance(name, str) and name.lower() in _CONSTRAINT_TYPES for name in types)
        or any(keyword in value for keyword in ("$schema", "$ref", "$defs", "const"))
        or any(isinstance(value.get(keyword), list) for keyword in ("enum", "anyOf", "oneOf", "allOf", "required"))
        or (isinstance(properties, dict) and any(isinstance(each, dict) for each in properties.values()))
    )


def _names_a_format(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, str) and "json" in value.lower())


def _is_unset(value: Any) -> bool:
    return value is None or value is False or value in ("", [])


def _fold(name: str) -> str:
    return name[:_NAME_CHARACTERS].lower().replace("_", "").replace("-", "").replace(".", "").strip()


_FOLDED_CONSTRAINTS = frozenset(map(_fold, _CONSTRAINTS))
_FOLDED_FORMATS = frozenset(map(_fold, _FORMATS))


@lru_cache(maxsize=1024)
def _nearest(folded: str, known: tuple[str, ...]) -> str | None:
    """The name that this is, but for the order of its letters or a slip or two."""
    for name in known:
        meant = _fold(name)
        slips = 1 if len(meant) < 10 else 2
        if sorted(folded) == sorted(meant) or regex.fullmatch(f"(?:{meant}){{e<={slips}}}", folded):
            return name
    return None
