"""Sends batches to a server, and outlasts its passing faults."""

import base64
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import httpx

from strictserve.cli.batch.documents import UNREADABLE
from strictserve.cli.batch.inputs import Line
from strictserve.core.errors import ApiError, StartError

_WAITS_SECONDS = (1, 2, 4, 8, 16)
_PASSING = {429, 502, 503}
_TOO_LARGE, _TIMED_OUT = 413, 504
# The server has its own limit on a request's time.
_TIMEOUT = httpx.Timeout(3600, connect=10)


class Refused(StartError):
    def __init__(self, response: httpx.Response) -> None:
        super().__init__(f"{response.url} answered {response.status_code}: {_message(response)}")
        self.code: str | None = None
        with suppress(ValueError, LookupError, TypeError):
            self.code = response.json()["error"]["code"]


class Sender:
    def __init__(self, url: str, key: str | None, task: dict[str, Any]) -> None:
        self._url = f"{url.rstrip('/').removesuffix('/v1')}/v1/extractions"
        self._headers = {"Authorization": f"Bearer {key.split()[0]}"} if key and key.strip() else {}
        self._task = task
        self._has_answered = False

    def send(self, lines: Sequence[Line]) -> list[dict[str, Any]]:
        """One result for each line."""
        inputs = [_input(line) for line in lines]
        usable = [each for each in inputs if not isinstance(each, ApiError)]
        results = iter(self._extract(usable) if usable else ())
        return [each.body() if isinstance(each, ApiError) else next(results) for each in inputs]

    def default_model(self) -> str:
        url = f"{self._url.removesuffix('extractions')}models"
        try:
            if not (response := httpx.get(url, headers=self._headers, timeout=_TIMEOUT)).is_success:
                raise Refused(response)
            return str(response.json()["data"][0]["id"])
        except (httpx.RequestError, httpx.InvalidURL) as error:
            raise StartError(f"cannot reach {url}: {error}.") from None
        except (ValueError, LookupError, TypeError):
            raise StartError(f"{url} did not answer as a strictserve server does.") from None

    def _extract(self, inputs: list[Any]) -> list[dict[str, Any]]:
        response = self._post(inputs)
        if response.status_code in (_TOO_LARGE, _TIMED_OUT):
            if len(inputs) == 1:
                return [ApiError(_message(response), code="too_large").body()]
            return self._extract(inputs[: len(inputs) // 2]) + self._extract(inputs[len(inputs) // 2 :])
        if not response.is_success:
            raise Refused(response)
        try:
            data = response.json()["data"]
            return [{name: value for name, value in item.items() if name != "index"} for item in data]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise StartError(f"{self._url} did not answer as a strictserve server does.") from None

    def _post(self, inputs: list[Any]) -> httpx.Response:
        for wait in (*_WAITS_SECONDS, 0):
            try:
                body = {**self._task, "inputs": inputs}
                response = httpx.post(self._url, json=body, headers=self._headers, timeout=_TIMEOUT)
            except (httpx.RequestError, httpx.InvalidURL) as error:
                # A server that has never answered is more likely a wrong address than a restart.
                if not (wait and self._has_answered):
                    raise StartError(f"cannot reach {self._url}: {error}. The same command goes on.") from None
            else:
                self._has_answered = True
                if response.status_code not in _PASSING:
                    break
            time.sleep(wait)
        return response


def _input(line: Line) -> Any:
    if line.problem or not line.picture:
        return ApiError(line.problem, code="invalid_line") if line.problem else line.text
    try:
        url = f"data:application/octet-stream;base64,{base64.b64encode(line.picture()).decode()}"
    except UNREADABLE as error:
        return ApiError(f"{line.id} cannot be read: {error}", code="invalid_line")
    return [{"type": "image_url", "image_url": {"url": url}}]


def _message(response: httpx.Response) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return str(response.json()["error"]["message"])
    return response.reason_phrase
