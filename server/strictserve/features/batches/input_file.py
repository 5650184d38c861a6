"""Reads a batch's input file, and names each line that is malformed."""

import codecs
import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from strictserve.core.json_size import excess
from strictserve.core.unknown_fields import might_be_constraint
from strictserve.features.batches.grouping import sort_key

MAX_REQUESTS = 50_000
MAX_LINE_BYTES = 64 << 20
MAX_ERRORS = 100

_FIELDS = ("custom_id", "method", "url", "body")
_MAX_CUSTOM_ID_CHARACTERS = 1024


class LineError(Exception):
    def __init__(self, code: str, message: str, param: str | None = None, is_last: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.param = param
        self.is_last = is_last
        """Every later line would get the same error, or cannot be read."""


class InputFile:
    """Only a line's envelope is checked here. Its body is checked when it runs, so a bad request fails alone."""

    def __init__(self, endpoint: str, default_model: str, served_models: Collection[str]) -> None:
        self.errors: list[dict[str, Any]] = []
        self.total = 0
        self.model: str | None = None
        self._endpoint = endpoint
        self._default_model = default_model
        self._served_models = served_models
        self._line_of_id: dict[bytes, int] = {}

    def requests(self, chunks: Iterable[bytes]) -> Iterator[dict[str, Any]]:
        """Rows for the queue. They end at the first error, but the file is read on for more errors."""
        for number, line in enumerate(_lines(chunks), 1):
            if len(line) <= MAX_LINE_BYTES and not line.removeprefix(codecs.BOM_UTF8).strip():
                continue
            try:
                request = self._request(number, line)
            except LineError as error:
                self.errors.append({"code": error.code, "line": number, "message": str(error), "param": error.param})
                if error.is_last or len(self.errors) == MAX_ERRORS:
                    return
            else:
                if not self.errors:
                    yield request
        if not (self.total or self.errors):
            self.errors.append({"code": "empty_file", "line": None, "message": "The file is empty.", "param": None})

    def _request(self, number: int, line: bytes) -> dict[str, Any]:
        try:
            return self._read(number, line)
        except RecursionError:
            raise LineError("invalid_json_line", "The line is nested too deeply.") from None

    def _read(self, number: int, line: bytes) -> dict[str, Any]:
        self.total += 1
        if self.total > MAX_REQUESTS:
            message = f"A batch takes at most {MAX_REQUESTS:,} requests. Split the file into several batches."
            raise LineError("too_many_requests_in_file", message, is_last=True)
        fields = _parse(line)
        self._check_envelope(fields)
        custom_id = self._custom_id(fields["custom_id"], number)
        body = {**fields["body"], "model": self._model(fields["body"].get("model"))}
        # Half of a surrogate pair stays an escape, which the route then treats as it would online.
        encoded = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
        return {"line": number, "custom_id": custom_id, "sort_key": sort_key(body), "body": encoded}

    def _check_envelope(self, fields: dict[str, Any]) -> None:
        for name in _FIELDS:
            if fields.get(name) is None:
                message = f"The line has no {name}. Each line needs custom_id, method, url and body."
                raise LineError("missing_required_parameter", message, name)
        if fields["method"] not in ("POST", "post"):
            raise LineError("invalid_method", f"method must be POST, not {_shown(fields['method'])}.", "method")
        if fields["url"] != self._endpoint:
            message = f"url must be the batch's endpoint, {self._endpoint}, not {_shown(fields['url'])}."
            raise LineError("mismatched_url", message, "url")
        if not isinstance(fields["body"], dict):
            raise LineError("invalid_type", "body must be a JSON object.", "body")
        for name in fields.keys() - _FIELDS:
            if might_be_constraint(name, fields[name]):
                message = (
                    f"{_shown(name)} stands beside body, where a constraint would go unenforced. Move it into body."
                )
                raise LineError("unknown_parameter", message)

    def _custom_id(self, custom_id: Any, number: int) -> str:
        if not (isinstance(custom_id, str) and 0 < len(custom_id) <= _MAX_CUSTOM_ID_CHARACTERS):
            message = (
                f"custom_id must be a string of 1 to {_MAX_CUSTOM_ID_CHARACTERS:,} characters, not {_shown(custom_id)}."
            )
            raise LineError("invalid_type", message, "custom_id")
        digest = hashlib.blake2b(custom_id.encode(errors="surrogatepass"), digest_size=16).digest()
        if (first := self._line_of_id.setdefault(digest, number)) != number:
            message = f"custom_id {_shown(custom_id)} is on line {first} too. Each line needs its own."
            raise LineError("duplicate_custom_id", message, "custom_id")
        return custom_id

    def _model(self, stated: Any) -> str:
        model = self._default_model if stated is None else stated
        if self.model is None:
            if not (isinstance(model, str) and model in self._served_models):
                served = ", ".join(map(_shown, sorted(self._served_models)))
                message = f"The model {_shown(model)} does not exist. The servers have {served}."
                raise LineError("model_not_found", message, "body.model", is_last=True)
            self.model = model
        if model != self.model:
            message = (
                f"A batch has one model. This line names {_shown(model)}, and an earlier one {_shown(self.model)}."
            )
            raise LineError("mismatched_model", message, "body.model")
        return self.model


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A line that passes the limit is the last, so that it is never held whole."""
    unfinished = bytearray()
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield bytes(unfinished) + end
            unfinished.clear()
        unfinished += rest
        if len(unfinished) > MAX_LINE_BYTES:
            break
    yield bytes(unfinished)


def _parse(line: bytes) -> dict[str, Any]:
    if len(line) > MAX_LINE_BYTES:
        raise LineError("line_too_large", f"The line is larger than {MAX_LINE_BYTES >> 20} MiB.", is_last=True)
    if too_many := excess(line):
        raise LineError("line_too_large", f"The line is too long: it has {too_many}.")
    try:
        fields = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        message = f"The line is not valid UTF-8 at byte {error.start + 1}. Save the file as UTF-8, uncompressed."
        raise LineError("invalid_json_line", message, is_last=True) from None
    except json.JSONDecodeError as error:
        message = (
            f"The line is not valid JSON: {error.msg} at column {error.pos + 1}. Each line must be one whole request."
        )
        raise LineError("invalid_json_line", message) from None
    except ValueError:
        raise LineError("invalid_json_line", "The line has a number with thousands of digits.") from None
    if not isinstance(fields, dict):
        raise LineError("invalid_json_line", "The line must be a JSON object. A batch's file has one on each line.")
    return fields


def _shown(value: Any) -> str:
    return json.dumps(value)[:100]
