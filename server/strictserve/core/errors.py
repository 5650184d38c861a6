"""Errors in the shape that OpenAI's clients read."""

from collections.abc import Mapping
from typing import Any


class ApiError(Exception):
    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        status: int = 400,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.param = param
        self.code = code
        self.status = status
        self.headers = headers

    def body(self) -> dict[str, Any]:
        client_kind = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        kind = client_kind if self.status < 500 else "server_error"
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


def prompt_too_long(tokens: int | str, context: int, param: str, more: str = "") -> ApiError:
    return ApiError(
        f"The prompt is too long: it has {tokens} tokens, and the model's context length is {context} tokens, "
        f"the answer included.{more}",
        param=param,
        code="context_length_exceeded",
    )


class StartError(Exception):
    """The server cannot start, for a reason that its operator can mend."""
