"""What can go wrong with an upstream, as errors for our caller."""

import json
import math
from collections.abc import Mapping
from typing import Any

from strictserve.core.errors import ApiError
from strictserve.core.retry_after import retry_after_seconds

_LONGEST_QUOTE = 500
_LONGEST_RETRY_AFTER = 3600
# We have retried what was worth it, and OpenAI's SDKs would multiply that.
_FINAL = {"x-should-retry": "false"}


class UpstreamError(ApiError):
    def __init__(
        self, message: str, code: str, status: int = 502, *, passes: bool = False, retry_after: float | None = None
    ) -> None:
        """`passes` says that another attempt may succeed."""
        wait = {} if retry_after is None else {"Retry-After": str(math.ceil(retry_after))}
        super().__init__(message, code=code, status=status, headers=wait if status == 429 else {**_FINAL, **wait})
        self.passes = passes
        self.retry_after = retry_after
        self.complaint = ""
        """All that the upstream said, if it rejected the request as malformed."""

    def after(self, attempts: int) -> "UpstreamError":
        if attempts > 1:
            self.args = (f"{self} It was tried {attempts} times.",)
        return self


def broken(cause: str) -> UpstreamError:
    return UpstreamError(f"The upstream's reply is broken: {cause}.", "upstream_bad_reply", passes=True)


def empty(is_cut: bool) -> UpstreamError:
    if is_cut:
        message = (
            "The upstream model was cut off before it began to answer, most likely by its token limit. Raise that."
        )
        return UpstreamError(message, "upstream_empty_reply")
    return UpstreamError("The upstream's reply is empty.", "upstream_empty_reply", passes=True)


def too_large(most_bytes: int) -> UpstreamError:
    return UpstreamError(f"The upstream's reply is larger than {most_bytes >> 20} MiB.", "upstream_reply_too_large")


def timed_out(seconds: float) -> UpstreamError:
    return UpstreamError(f"The upstream timed out: it did not answer within {seconds:g} s.", "upstream_timeout", 504)


def refused(text: str | None) -> UpstreamError:
    """With no text, it was the content filter."""
    cause = (
        f"The upstream model refused to answer: {_quote(text)}" if text else "The upstream's content filter stopped it."
    )
    return UpstreamError(cause, "upstream_refusal", 400)


def is_error(reply: Any) -> bool:
    """Some APIs send an error with the status 200, or inside a stream."""
    return isinstance(fields := _first(reply), dict) and bool(fields.get("error"))


def from_status(status: int, headers: Mapping[str, str], error: Any) -> UpstreamError:
    """`error` is the reply's JSON, with the key taken out."""
    fields = _first(error)
    fields = _first(fields.get("error") or fields) if isinstance(fields, dict) else fields
    text = _message(error)
    code = fields.get("code") if isinstance(fields, dict) else None
    said = f"The upstream answered {status}" + (f": {_quote(text)}" if text else ".")
    if status in (401, 403):  # Its message is left out, since it may quote a part of the key.
        return UpstreamError(
            f"The upstream answered {status}: it does not accept this server's key.", "upstream_unauthorized"
        )
    if 300 <= status < 400:
        return UpstreamError(f"The upstream answered {status}, and redirects are not followed.", "upstream_error")
    if status == 429:
        passes = code != "insufficient_quota"
        return UpstreamError(said, "upstream_rate_limited", 429, passes=passes, retry_after=_retry_after(headers))
    if code in ("content_filter", "content_policy_violation"):
        return refused(None)
    if status in (400, 413, 422):
        rejection = UpstreamError(said, code if code == "context_length_exceeded" else "upstream_rejected_request", 400)
        rejection.complaint = json.dumps(error)
        return rejection
    passes = status >= 500 or status in (200, 408, 409)
    return UpstreamError(said, "upstream_error", passes=passes, retry_after=_retry_after(headers))


def _first(value: Any) -> Any:
    """Gemini wraps its error in a list."""
    return value[0] if value and isinstance(value, list) else value


def _message(error: Any) -> str:
    """The text of an error, or of each in a list, as Gemini, Cloudflare and servers built on FastAPI send them."""
    if isinstance(error, list):
        return " ".join(filter(None, map(_message, error)))
    if isinstance(error, dict):
        inner = (_message(error.get(name)) for name in ("error", "errors", "message", "detail", "msg"))
        return next(filter(None, inner), "")
    return error if isinstance(error, str) else ""


def _retry_after(headers: Mapping[str, str]) -> float | None:
    seconds = retry_after_seconds(headers)
    return None if seconds is None else min(seconds, _LONGEST_RETRY_AFTER)


def _quote(text: str) -> str:
    text = text.strip()
    return f'"{text}"' if len(text) <= _LONGEST_QUOTE else f'"{text[:_LONGEST_QUOTE]}..."'
