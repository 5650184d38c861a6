"""Checks the outward shape of a constraint's source. What it means is for the compiler to judge."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from strictserve.core.errors import ApiError
from strictserve.core.json_size import excess
from strictserve.core.sloppy_schemas import as_meant

Kind = Literal["json_schema", "regex", "choice", "grammar", "lark", "template", "shell", "structural_tag"]

_SHAPES: dict[Kind, tuple[type | tuple[type, ...], str]] = {
    "json_schema": ((dict, bool), "a JSON Schema: an object or a boolean"),
    "regex": (str, "a string that holds a regular expression"),
    "choice": (list, "a list of strings"),
    "grammar": (str, "a string that holds a GBNF or Lark grammar"),
    "lark": (str, "a string that holds a Lark grammar"),
    "template": (dict, 'an object such as {"text": "Age: {age}.", "slots": {"age": {"regex": "[0-9]+"}}}'),
    "shell": (dict, 'a policy such as {"commands": {"ls": {"flags": ["-l"]}}}'),
    "structural_tag": (dict, 'an object such as {"type": "structural_tag", "format": {...}}'),
}


def source_text(kind: Kind, source: Any, param: str) -> str:
    """The source as JSON text. One that is an object or a list may also come as a string of JSON.

    A sloppy schema is corrected here, so that the prompt, the compiler and the last check all get the same one.
    """
    shape, shape_in_words = _SHAPES[kind]
    try:
        if isinstance(source, str):
            source = source.removeprefix("\ufeff")
            if shape is not str and (too_many := excess(source.encode())):
                raise ApiError(f"{param} is too long: it has {too_many}.", param=param, code=error_code(kind))
            source = source if shape is str else json.loads(source)
        if not isinstance(source, shape):
            raise ApiError(f"{param} must be {shape_in_words}.", param=param, code=error_code(kind))
        if kind == "template":
            source = _template(source, param)
        elif kind == "json_schema":
            source, _ = as_meant(source)
        text = json.dumps(source, ensure_ascii=False, allow_nan=False)
        text.encode()
    except (ValueError, RecursionError) as error:
        raise ApiError(f"{param} is not valid JSON: {error}", param=param, code=error_code(kind)) from None
    return text


def error_code(kind: Kind) -> str:
    return "invalid_schema" if kind == "json_schema" else "invalid_constraint"


def without_nulls(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def refuse_others(fields: Mapping[str, Any], known: tuple[str, ...], param: str) -> None:
    for name in fields:
        if name not in known:
            raise ApiError(
                f"{param}.{name} is not known here, and would go unenforced. Known: {', '.join(known)}.",
                param=f"{param}.{name}",
                code="unknown_parameter",
            )


def read_description(fields: Mapping[str, Any], param: str) -> str | None:
    description = fields.get("description")
    if not isinstance(description, str | None):
        raise ApiError(f"{param}.description must be a string.", param=f"{param}.description", code="invalid_value")
    return description


def _template(source: Any, param: str) -> dict[str, Any]:
    fields = {"slots": {}, **without_nulls(source)}
    refuse_others(fields, ("text", "slots"), param)
    if not (isinstance(fields.get("text"), str) and isinstance(fields["slots"], dict)):
        raise ApiError(f"{param} must be {_SHAPES['template'][1]}.", param=param, code="invalid_constraint")
    return {"text": fields["text"], "slots": fields["slots"]}
