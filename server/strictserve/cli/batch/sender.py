"""Sends batches to `/v1/extractions`, and outlasts the server's passing faults."""

import base64
import itertools
import math
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import httpx
import tenacity
from tqdm import tqdm

from strictserve.cli.batch.documents import UNREADABLE
from strictserve.cli.batch.inputs import Line
from strictserve.cli.batch.pacing import MAX_WAIT_SECONDS, Pace
from strictserve.core.errors import ApiError, StartError
from strictserve.core.retry_after import retry_after_seconds
from strictserve.core.tasks import all_or_none

Entry = dict[str, Any]
Post = Callable[[dict[str, Any]], Awaitable[httpx.Response]]

# The server has its own limit on a request's time.
_TIMEOUT = httpx.Timeout(3600, connect=10)
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.5, min=0.25, max=10)
# A server that has never answered is more likely a wrong address than a restart.
_TRIES_OF_A_SILENT_ADDRESS = 2
# A gateway that gives up sooner than this has lost its server, and says nothing about the request.
_SHORTEST_TIMEOUT_SECONDS = 10
# A failure is a row's own after so many tries, each beside a request that succeeds, or two that took this long.
_TRIES_OF_A_ROW, _SECONDS_OF_A_ROW = 8, 60
_NOTICE_SECONDS = 30

_tls = cache(httpx.create_ssl_context)


class Refused(StartError):
    def __init__(self, url: str, response: httpx.Response) -> None:
        super().__init__(f"{url} answered {response.status_code}: {_message(response)}")
        self.code: str | None = _error(response).get("code")


class _Passing(Exception):
    """A failure that another try may not meet."""

    def __init__(self, cause: str, retry_after: float | None = None, entry: Entry | None = None) -> None:
        super().__init__(cause.rstrip("."))
        self.retry_after = retry_after
        self.entry = entry
        """What to save, should one input prove to be the cause. None if no input can be."""
        self.seconds = 0.0


class Sender:
    def __init__(
        self,
        url: str,
        key: str | None,
        task: dict[str, Any],
        pace: Pace | None = None,
        max_wait_seconds: float = MAX_WAIT_SECONDS,
        post: Post | None = None,
    ) -> None:
        """`post` takes the place of HTTP, for an engine in this process."""
        self.model: str | None = None
        """The model that has answered. Once it is set, an answer from another raises StartError."""
        self.pace = pace or Pace()
        self._url = f"{url.rstrip('/').removesuffix('/v1')}/v1/extractions"
        self._headers = {"Authorization": f"Bearer {key.split()[0]}"} if key and key.strip() else {}
        self._task = task
        self._max_wait_seconds = max_wait_seconds
        self._post = post or self._post_over_http
        self._orders = itertools.count()
        self._most_inputs = math.inf
        self._has_answered = False
        self._good_input: Any = "Hello."
        self._noticed_at = -math.inf

    async def send(self, lines: Sequence[Line]) -> list[Entry]:
        """One entry for each line. Calls may overlap, and the earlier go first. Raises StartError."""
        inputs = [_as_input(line) for line in lines]
        usable = [each for each in inputs if not isinstance(each, ApiError)]
        try:
            entries = iter(await self._entries(usable, next(self._orders)) if usable else ())
        except _Passing as failure:
            raise StartError(f"{failure}. Gave up at line {lines[0].number}; the same command goes on.") from None
        return [each.body() if isinstance(each, ApiError) else next(entries) for each in inputs]

    def default_model(self) -> str:
        url = f"{self._url.removesuffix('extractions')}models"
        try:
            if not (response := httpx.get(url, headers=self._headers, timeout=_TIMEOUT)).is_success:
                raise Refused(url, response)
            return str(response.json()["data"][0]["id"])
        except (httpx.RequestError, httpx.InvalidURL) as error:
            raise StartError(f"cannot reach {url}: {error}.") from None
        except (ValueError, LookupError, TypeError):
            raise StartError(f"{url} did not answer as a strictserve server does.") from None

    async def _entries(self, inputs: list[Any], order: int) -> list[Entry]:
        entries = await self._outlast(inputs, order)
        if entries is None:
            half = len(inputs) // 2
            first, second = await all_or_none(self._entries(part, order) for part in (inputs[:half], inputs[half:]))
            return first + second
        for index, entry in enumerate(entries) if len(inputs) > 1 else ():
            if _is_the_servers_fault(entry):
                (entries[index],) = await self._entries([inputs[index]], order)
        return entries

    async def _outlast(self, inputs: list[Any], order: int) -> list[Entry] | None:
        """Tries until there is an answer. None if the inputs are too many for one request."""
        failed_since, own_failures = math.inf, list[float]()

        def wait(state: tenacity.RetryCallState) -> float:
            failure = state.outcome and state.outcome.exception()
            assert isinstance(failure, _Passing)
            return failure.retry_after or (_BACKOFF.min if own_failures else _BACKOFF(state))

        def gives_up(state: tenacity.RetryCallState) -> bool:
            if not self._has_answered and state.attempt_number >= _TRIES_OF_A_SILENT_ADDRESS:
                return True
            return time.monotonic() + state.upcoming_sleep - failed_since > self._max_wait_seconds

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(_Passing), wait=wait, stop=gives_up, reraise=True
        )
        async for attempt in retrying:
            with attempt:
                try:
                    return await self._try(inputs, order)
                except _Passing as failure:
                    failed_since = min(failed_since, time.monotonic())
                    self._notice(failure)
                    is_suspect = len(inputs) == 1 and attempt.retry_state.attempt_number > 1
                    if is_suspect and failure.entry and await self._answers_others(order):
                        own_failures.append(failure.seconds)
                        is_long = len(own_failures) > 1 and sum(own_failures) > _SECONDS_OF_A_ROW
                        if is_long or len(own_failures) == _TRIES_OF_A_ROW:
                            return [failure.entry]
                    else:
                        own_failures.clear()
                    raise
        raise AssertionError("tenacity raises the last failure")

    async def _answers_others(self, order: int) -> bool:
        """Tells an input that breaks the server from a server that is broken for all."""
        with suppress(_Passing):
            return bool(await self._try([self._good_input], order))
        return False

    async def _try(self, inputs: list[Any], order: int) -> list[Entry] | None:
        async with self.pace.turn(order):
            if len(inputs) > self._most_inputs:
                return None
            began = time.monotonic()
            try:
                response = await self._post({**self._task, "model": self._wanted_model(), "inputs": inputs})
            except (httpx.RequestError, httpx.InvalidURL) as error:
                self.pace.failed(is_busy=False, retry_after=None)
                raise _Passing(f"cannot reach {self._url}: {str(error) or type(error).__name__}") from None
            self._has_answered, seconds = True, time.monotonic() - began
            try:
                return self._read(response, inputs, seconds)
            except _Passing as failure:
                failure.seconds = seconds
                raise

    def _read(self, response: httpx.Response, inputs: list[Any], seconds: float) -> list[Entry] | None:
        status, code = response.status_code, _error(response).get("code")
        if response.is_success:
            entries = self._read_entries(response, len(inputs))
            self.pace.answered(seconds)
            self._most_inputs += 0.5
            if len(inputs) == 1 and _is_the_servers_fault(entries[0]):
                raise _Passing(f"{self._url} failed on a row: {entries[0]['error'].get('message')}", entry=entries[0])
            if "value" in entries[0]:
                self._good_input = inputs[0]
            return entries
        if status in (413, 500, 504):
            # The request may be too large or too slow, or hold an input that breaks the server.
            self._most_inputs = min(self._most_inputs, math.ceil(len(inputs) / 2) if len(inputs) > 1 else math.inf)
        if status == 413:
            return [ApiError(_message(response), code="too_large").body()] if len(inputs) == 1 else None
        if code == "model_not_found" and self.model:
            raise self._other_model(_message(response))
        if status not in (408, 429) and (status < 500 or status in (501, 505)):
            raise Refused(self._url, response)
        retry_after, entry = retry_after_seconds(response.headers), None
        if status == 504 and (code == "request_timeout" or seconds > _SHORTEST_TIMEOUT_SECONDS):
            self.pace.timed_out()
            entry = ApiError(_message(response), code="request_timeout", status=status).body()
        elif status == 500 and _error(response):
            entry = {"error": _error(response)}
        self.pace.failed(is_busy=status == 429 or retry_after is not None, retry_after=retry_after)
        raise _Passing(f"{self._url} answered {status}: {_message(response)}", retry_after, entry)

    def _read_entries(self, response: httpx.Response, count: int) -> list[Entry]:
        entries, model = None, None
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            body = response.json()
            entries = [{name: value for name, value in entry.items() if name != "index"} for entry in body["data"]]
            model = body.get("model")
        if entries is None or len(entries) != count:
            raise StartError(f"{self._url} did not answer as a strictserve server does.")
        if self.model and model and model != self.model:
            raise self._other_model(f"{self._url} now answers with {model!r}.")
        self.model = self.model or model
        return entries

    def _wanted_model(self) -> str | None:
        return self._task.get("model") or self.model

    def _other_model(self, cause: str) -> StartError:
        advice = "Serve that model again, or choose another --output."
        return StartError(f"the results so far are from the model {self.model!r}. {cause} {advice}")

    def _notice(self, failure: _Passing) -> None:
        if self._has_answered and time.monotonic() - self._noticed_at > _NOTICE_SECONDS:
            self._noticed_at = time.monotonic()
            tqdm.write(f"{failure}. Trying again.", file=sys.stderr)

    async def _post_over_http(self, body: dict[str, Any]) -> httpx.Response:
        # A connection for each request lets a balancer of connections, such as a Kubernetes Service, use new replicas.
        async with httpx.AsyncClient(verify=_tls(), timeout=_TIMEOUT) as client:
            return await client.post(self._url, json=body, headers=self._headers)


def _as_input(line: Line) -> Any:
    """A line as the route takes it, or else its error."""
    if line.problem or not line.picture:
        return ApiError(line.problem, code="invalid_line") if line.problem else line.text
    try:
        url = f"data:application/octet-stream;base64,{base64.b64encode(line.picture()).decode()}"
    except UNREADABLE as error:
        return ApiError(f"{line.id} cannot be read: {error}", code="invalid_line")
    return [{"type": "image_url", "image_url": {"url": url}}]


def _is_the_servers_fault(entry: Entry) -> bool:
    return entry.get("error", {}).get("type") in ("server_error", "rate_limit_error")


def _error(response: httpx.Response) -> dict[str, Any]:
    with suppress(ValueError, LookupError, TypeError):
        if not response.is_success and isinstance(error := response.json()["error"], dict):
            return error
    return {}


def _message(response: httpx.Response) -> str:
    return str(_error(response).get("message") or response.reason_phrase)
