"""The lines of a batch's output and error files."""

import json
import uuid
from collections import Counter
from typing import Any

from strictserve.store.batch_queue import Claimed, Result

_NOT_RUN = {
    "cancelled": "The batch was cancelled before this request was answered.",
    "expired": "The batch's completion window ended before this request was answered.",
}


def answered(request: Claimed, request_id: str, status: int, reply: bytes) -> Result:
    body = json.loads(reply)
    text = _line(request.custom_id, {"status_code": status, "request_id": request_id, "body": body}, None)
    return Result(request.line, status >= 400, text, _tokens(body.get("usage") or {}))


def not_run(custom_id: str, batch_status: str) -> bytes:
    return _line(custom_id, None, {"code": f"batch_{batch_status}", "message": _NOT_RUN[batch_status]})


def _line(custom_id: str, response: Any, error: Any) -> bytes:
    # The line is ASCII, because clients that use Python's splitlines() would also split it at U+2028.
    fields = {"id": f"batch_req_{uuid.uuid4().hex}", "custom_id": custom_id, "response": response, "error": error}
    return json.dumps(fields).encode() + b"\n"


def _tokens(usage: dict[str, Any]) -> Counter[str]:
    read, written = ("input", "output") if "input_tokens" in usage else ("prompt", "completion")
    return Counter(
        input_tokens=usage.get(f"{read}_tokens", 0),
        cached_tokens=usage.get(f"{read}_tokens_details", {}).get("cached_tokens", 0),
        output_tokens=usage.get(f"{written}_tokens", 0),
        reasoning_tokens=usage.get(f"{written}_tokens_details", {}).get("reasoning_tokens", 0),
    )
