"""Schemathesis loads this. It keeps generated requests short, and lets most of them past the first check."""

from typing import Any

import schemathesis

_MAX_TOKENS = 4
_LIMIT_FIELD = {
    "/v1/responses": "max_output_tokens",
    "/v1/batches": None,
    "/v1/files": None,
    "/v1/decisions": None,
    "/v1/schemas/check": None,
}


@schemathesis.hook
def before_call(context: schemathesis.HookContext, case: schemathesis.Case[Any], kwargs: dict[str, Any]) -> None:
    if isinstance(case.body, dict):
        _shorten(case.path, case.body)


def _shorten(path: str, body: dict[str, Any]) -> None:
    # A made-up name is a 404 before anything else is looked at.
    if isinstance(body.get("model"), str):
        del body["model"]
    if field := _LIMIT_FIELD.get(path, "max_tokens"):
        body[field] = _MAX_TOKENS if body.get(field) is None else body[field]
    for field in ("max_tokens", "max_completion_tokens", "max_output_tokens"):
        if isinstance(body.get(field), int | float) and body[field] > _MAX_TOKENS:
            body[field] = _MAX_TOKENS
