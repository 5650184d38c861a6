"""Log lines, as JSON or as text. They carry the request's id, and of a caller's text only fields' names."""

import json
import logging
import os
import traceback
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from strictserve.core.admission import current_request

# The engine's processes learn the format from it.
_FORMAT_VARIABLE = "STRICTSERVE_LOG_FORMAT"


def set_up_logs(log_format: str) -> None:
    os.environ[_FORMAT_VARIABLE] = log_format
    os.environ.setdefault("VLLM_LOGGING_CONFIG_PATH", str(Path(__file__).with_name("vllm_logging.json")))
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("strictserve").setLevel(logging.INFO)
    logging.captureWarnings(True)


class Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = dict(getattr(record, "fields", {}))
        if context := current_request.get():
            fields["request_id"] = context.request_id
        error = record.exc_info[1] if record.exc_info else None
        trace = {"traceback": _trace(error, with_messages=context is None)} if error else {}
        when = datetime.fromtimestamp(record.created, UTC)
        if os.environ.get(_FORMAT_VARIABLE) == "json":
            head = {"time": when.isoformat(timespec="milliseconds"), "level": record.levelname, "logger": record.name}
            return json.dumps({**head, "message": record.getMessage(), **fields, **trace})
        level = [record.levelname] if record.levelno > logging.INFO else []
        pairs = [f"{name}={value}" for name, value in fields.items()]
        line = " ".join([f"{when.astimezone():%X}", record.name.partition(".")[0], *level, record.getMessage(), *pairs])
        return "\n".join([line, *trace.values()])


def _trace(error: BaseException, with_messages: bool) -> str:
    if with_messages:
        return "".join(traceback.format_exception(error)).rstrip()
    # An error that a request raised may quote its prompt.
    cause = f"{_trace(error.__cause__, False)}\n" if error.__cause__ else ""
    return f"{cause}{''.join(traceback.format_tb(error.__traceback__))}{type(error).__qualname__}"
