"""Gives every failure the error shape of its route: OpenAI's, or Anthropic's."""

import logging
from collections.abc import Sequence
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from strictserve.core.admission import current_request
from strictserve.core.errors import ApiError

logger = logging.getLogger(__name__)

HANDLED = (ApiError, RequestValidationError, HTTPException, Exception)

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


async def respond_to_failure(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.url.path}"
        error = ApiError(message, status=error.status_code, headers=error.headers)
    return as_response(as_api_error(error), request.url.path)


def as_response(failure: ApiError, path: str) -> JSONResponse:
    body = anthropic_error(failure) if is_anthropic(path) else failure.body()
    return JSONResponse(body, failure.status, failure.headers)


def is_anthropic(path: str) -> bool:
    return path.startswith("/v1/messages")


def anthropic_error(failure: ApiError) -> dict[str, Any]:
    """With our `param` and `code` as well."""
    kind = _ANTHROPIC_TYPES.get(failure.status, "invalid_request_error" if failure.status < 500 else "api_error")
    context = current_request.get()
    error = {**failure.body()["error"], "type": kind}
    return {"type": "error", "error": error, "request_id": context.request_id if context else None}


def as_api_error(error: Exception) -> ApiError:
    """The error as its caller is told it. It is noted for the request's log line and the metrics."""
    failure = _translate(error)
    if context := current_request.get():
        # A copy, since the traceback would keep the whole request in memory until the next collection.
        context.failure = ApiError("", code=failure.code, status=failure.status)
    return failure


def _translate(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, RequestValidationError):
        return invalid_field([{**each, "loc": each["loc"][1:]} for each in error.errors()])
    logger.error("A request failed", exc_info=error)
    return ApiError("The server failed while answering. Its log has the cause.", status=500)


def invalid_field(errors: Sequence[Any]) -> ApiError:
    # Of a union's alternatives, the one that got furthest is the one that the caller meant.
    error = max(errors, key=lambda each: (len(each["loc"]), not each["type"].endswith("_type")))
    if error["type"] == "extra_forbidden":
        param = _param(error["loc"])
        return ApiError(f"Unknown parameter: {param}.", param=param, code="unknown_parameter")
    param = _param([step for step in error["loc"] if not _names_a_type(step)]) or "body"
    if error["type"] == "missing":
        return ApiError(f"Missing required parameter: {param}.", param=param, code="missing_required_parameter")
    return ApiError(f"Invalid {param}: {error['msg']}.", param=param, code="invalid_value")


def _names_a_type(step: str | int) -> bool:
    return isinstance(step, str) and (step in ("str", "constrained-str", "bool") or "[" in step)


def _param(steps: Sequence[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in steps).removeprefix(".")
