"""Finds the schema in what a user pastes."""

import json
import re
from difflib import get_close_matches
from typing import Any

from strictserve.core.sloppy_schemas import Correction, with_stray_keywords
from strictserve_grammar.analysis import EXPECTATIONS

_JSON_TOKEN = re.compile(r'(?P<string>"(?:\\.|[^"\\])*+")\s*(?P<colon>:)?|[{}]|NaN|Infinity')
_HOLDERS = ("response_format", "json_schema", "function", "schema", "parameters")
_WRAPPER_FIELDS = {"type", "name", "description", "strict"}


def parse_json(text: str, unique_keys: bool = False) -> Any:
    """Python's reader takes NaN, and drops the first of two equal keys. This one names their lines."""
    value, keys = json.loads(text), list[set[str]]()
    for token in _JSON_TOKEN.finditer(text) if unique_keys or "NaN" in text or "Infinity" in text else ():
        if token[0] == "{":
            keys.append(set())
        elif token[0] == "}":
            keys.pop()
        elif not token["string"]:
            raise json.JSONDecodeError(f"{token[0]} is no number", text, token.start())
        elif token["colon"] and unique_keys:
            if (key := json.loads(token["string"])) in keys[-1]:
                raise json.JSONDecodeError(f"the key {key!r} repeats", text, token.start())
            keys[-1].add(key)
    return value


def schema_text(document: Any) -> tuple[str, list[Correction]]:
    """Takes a schema, or a request, `response_format` or function tool around one. Raises ValueError for all else.

    The corrections are those of the wrapper.
    """
    corrections: list[Correction] = []
    text = json.dumps(_unwrap(document, corrections), ensure_ascii=False, allow_nan=False)
    text.encode()  # Fails on half of a surrogate pair, as a request would.
    return text, corrections


def _unwrap(document: Any, corrections: list[Correction], holder: str = "") -> dict[str, Any] | bool:
    if isinstance(document, bool):
        return document
    if not isinstance(document, dict):
        raise ValueError("a schema must be an object, true or false")
    if isinstance(document.get("name"), str) and isinstance(document.get("parameters"), dict | list):
        schema, corrected = with_stray_keywords(document["parameters"] or {}, document)
        corrections += corrected
        return _unwrap(schema, corrections, "parameters")
    is_typed = document.get("type") in ("json_schema", "json_object", "json", "function")
    if not (is_typed or EXPECTATIONS.keys().isdisjoint(document)):
        return document
    for key in (*_HOLDERS, *["value"] * is_typed):
        if isinstance(document.get(key), dict | bool):
            return _unwrap(document[key], corrections, key)
    others = [key for key in document if key not in _WRAPPER_FIELDS and document[key] is not None]
    if document.get("type") in ("json_object", "json") and not others:
        return {"type": "object"}
    # With no keyword in it, a misspelt wrapper would pass for the schema that allows everything.
    misspelt = [
        (key, *near) for key in others[:20] if (near := get_close_matches(str(key)[:40].lower(), _HOLDERS, 1, 0.8))
    ]
    if is_typed or misspelt or isinstance(document.get("name"), str) or (document and holder == "json_schema"):
        hint = ", but {!r}, which looks like {!r}".format(*misspelt[0]) if misspelt else ""
        raise ValueError(f'the wrapper holds no schema{hint}. Write it as {{"name": "answer", "schema": {{...}}}}')
    return document
