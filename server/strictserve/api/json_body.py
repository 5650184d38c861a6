"""Parses a request's body."""

import json
import re
from typing import Any, NoReturn

from pydantic_core import from_json

from strictserve.core.errors import ApiError
from strictserve.core.json_size import excess

_MAX_DEPTH = 200
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Text for the model to read. Anywhere else, as in an enum, another character would change what is enforced.
_PROSE_FIELDS = {
    "messages",
    "input",
    "inputs",
    "examples",
    "prompt",
    "system",
    "instructions",
    "prediction",
    "metadata",
}
_PROSE_KEYS = {"description", "title"}


def parse_body(body: bytes) -> dict[str, Any]:
    if body.startswith(b"\x1f\x8b"):
        raise ApiError("The body is compressed with gzip. Send plain JSON.", code="invalid_json")
    try:
        fields = _parse(body.decode(json.detect_encoding(body)))
    except UnicodeDecodeError as error:
        message = f"The body is not valid {error.encoding.upper()} at byte {error.start}. Send JSON as UTF-8."
        raise ApiError(message, code="invalid_json") from None
    except (ValueError, RecursionError) as error:
        if "recursion" in str(error):
            raise ApiError(f"The body is nested more than {_MAX_DEPTH} deep: {error}.", code="invalid_json") from None
        raise ApiError(f"The body is not valid JSON: {error}.", code="invalid_json") from None
    if not isinstance(fields, dict):
        raise ApiError("The body must be a JSON object.", code="invalid_json")
    return fields


def _parse(text: str) -> Any:
    encoded = text.encode()
    if too_many := excess(encoded):
        raise ApiError(f"The body is too long: it has {too_many}.", code="invalid_value")
    try:
        return from_json(encoded, allow_inf_nan=False)
    except ValueError:
        if not _SURROGATE_ESCAPE.search(text):
            raise
    # JavaScript cuts text in the middle of an emoji, and its clients then resend the half on every turn.
    fields = json.loads(text, parse_constant=_refuse_constant)
    if not isinstance(fields, dict):
        return fields
    return {
        _whole(name, "a field's name", False, 1): _whole(value, name, name in _PROSE_FIELDS, 1)
        for name, value in fields.items()
    }


def _whole(value: Any, field: str, is_prose: bool, depth: int) -> Any:
    """With U+FFFD for each half of a surrogate pair."""
    if depth > _MAX_DEPTH:
        raise RecursionError("recursion limit exceeded")
    if isinstance(value, str) and not value.isascii():
        value, halves = _SURROGATE.subn("\ufffd", value)
        if halves and not is_prose:
            raise ValueError(f"{field[:64]} holds half of a surrogate pair")
    elif isinstance(value, list):
        return [_whole(each, field, is_prose, depth + 1) for each in value]
    elif isinstance(value, dict):
        return {
            _whole(key, field, is_prose, depth): _whole(
                each, field, is_prose or (key in _PROSE_KEYS and isinstance(each, str)), depth + 1
            )
            for key, each in value.items()
        }
    return value


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON value")
