"""Finds the schema in what a user pastes."""

import json
from typing import Any

from strictserve_grammar.analysis import EXPECTATIONS


def schema_text(document: Any) -> str:
    """Takes a schema, or a request, `response_format` or function tool around one. Raises ValueError for all else."""
    text = json.dumps(_unwrap(document), ensure_ascii=False, allow_nan=False)
    text.encode()  # Fails on half of a surrogate pair, as a request would.
    return text


def _unwrap(document: Any) -> dict[str, Any] | bool:
    if isinstance(document, bool):
        return document
    if not isinstance(document, dict):
        raise ValueError("a schema must be an object, true or false")
    is_wrapper = document.get("type") in ("json_schema", "json_object", "json", "function")
    if is_wrapper or EXPECTATIONS.keys().isdisjoint(document):
        for key in ("response_format", "json_schema", "function", "schema", "parameters", *["value"] * is_wrapper):
            if isinstance(document.get(key), dict | bool):
                return _unwrap(document[key])
    if document.get("type") in ("json_object", "json"):
        return {"type": "object"}
    if is_wrapper or ("name" in document and document.keys() <= {"name", "description", "strict", "schema"}):
        raise ValueError('the wrapper holds no schema. Write it as {"name": "answer", "schema": {...}}')
    return document
