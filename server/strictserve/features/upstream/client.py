"""Talks to the upstream, within limits on time, size and attempts."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, TypeVar

import httpx
from prometheus_client import Counter
from pydantic_core import from_json
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential, wait_random

from strictserve.core.upstream_target import UpstreamTarget
from strictserve.features.upstream import errors, thinking
from strictserve.features.upstream.errors import UpstreamError
from strictserve.features.upstream.secrecy import Redactor

logger = logging.getLogger(__name__)

T = TypeVar("T")
Json = dict[str, Any]

ATTEMPTS = 3
MAX_REPLY_BYTES = 4 << 20
# Each token of a stream comes with a few hundred bytes around it.
_MAX_STREAM_BYTES = 16 * MAX_REPLY_BYTES
_MAX_ERROR_BYTES = 64 << 10
_LONGEST_WAIT_SECONDS = 10
_CONNECT_SECONDS = 10

_failures = Counter("strictserve_upstream_failures", "Attempts at the upstream that failed.", ["code"])


class Client:
    def __init__(self, target: UpstreamTarget, first_wait_seconds: float = 0.5) -> None:
        self.redactor = Redactor(target.key)
        self._target = target
        self._backoff = wait_exponential(first_wait_seconds) + wait_random(0, first_wait_seconds / 2)
        # Uncompressed, so that a reply's size is known before it is in memory.
        headers = {"Accept-Encoding": "identity", **({"Authorization": f"Bearer {target.key}"} if target.key else {})}
        self._http = httpx.AsyncClient(
            headers=headers,
            follow_redirects=False,
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),  # Admission bounds them.
        )

    async def complete(self, request: Json, read: Callable[[Any], T]) -> T:
        """`read` may find the reply's JSON at fault, which counts as a failed attempt."""

        async def attempt(request: Json) -> T:
            async with self._post(request) as response:
                return read(self._reply(await _body(response, MAX_REPLY_BYTES)))

        return await self._retried(attempt, request)

    async def stream(self, request: Json, read: Callable[[Any], T]) -> AsyncGenerator[T]:
        """Only the wait for the first event is retried. Each further one has the whole time limit again."""

        async def attempt(request: Json) -> tuple[T, AsyncGenerator[T]]:
            events = self._events(request, read)
            if (first := await anext(events, None)) is None:
                raise errors.empty(is_cut=False)
            return first, events

        first, events = await self._retried(attempt, request)
        event: T | None = first
        async with aclosing(events):
            while event is not None:
                yield event
                with _recorded():
                    async with self._in_time():
                        event = await anext(events, None)

    async def close(self) -> None:
        await self._http.aclose()

    async def _retried(self, attempt: Callable[[Json], Awaitable[T]], request: Json) -> T:
        deadline = asyncio.get_running_loop().time() + self._target.seconds
        try:
            return await self._attempts(partial(attempt, request), deadline)
        except UpstreamError as problem:
            if not (problem.complaint and (other := thinking.adapted(request, problem.complaint))):
                raise
        return await self._attempts(partial(attempt, other), deadline)

    async def _attempts(self, attempt: Callable[[], Awaitable[T]], deadline: float) -> T:
        def wait(state: RetryCallState) -> float:
            problem = state.outcome and state.outcome.exception()
            asked = problem.retry_after if isinstance(problem, UpstreamError) else None
            return self._backoff(state) if asked is None else asked

        def would_wait_too_long(state: RetryCallState) -> bool:
            return state.upcoming_sleep > min(_LONGEST_WAIT_SECONDS, deadline - asyncio.get_running_loop().time())

        async def once() -> T:
            with _recorded():
                async with self._in_time(deadline):
                    return await attempt()

        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, UpstreamError) and error.passes),
            wait=wait,
            stop=lambda state: state.attempt_number == ATTEMPTS or would_wait_too_long(state),
            reraise=True,
        )
        try:
            return await retrying(once)
        except UpstreamError as problem:
            raise problem.after(retrying.statistics["attempt_number"]) from None

    @asynccontextmanager
    async def _in_time(self, deadline: float | None = None) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout_at(deadline) if deadline else asyncio.timeout(self._target.seconds):
                yield
        except TimeoutError:
            raise errors.timed_out(self._target.seconds) from None

    @asynccontextmanager
    async def _post(self, request: Json) -> AsyncIterator[httpx.Response]:
        # httpx's messages can quote the URL and headers, so only the kind of error is passed on.
        try:
            async with self._http.stream("POST", self._target.url, json=request) as response:
                if response.status_code != 200:
                    raise errors.from_status(response.status_code, response.headers, await self._error(response))
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            message = f"The upstream could not be reached ({type(error).__name__})."
            raise UpstreamError(message, "upstream_unreachable", passes=True) from None
        except httpx.HTTPError as error:
            raise errors.broken(f"the connection failed ({type(error).__name__})") from None

    async def _events(self, request: Json, read: Callable[[Any], T]) -> AsyncGenerator[T]:
        async with self._post(request) as response:
            if "text/event-stream" not in response.headers.get("content-type", ""):
                yield read(self._reply(await _body(response, MAX_REPLY_BYTES)))
                return
            unread = b""
            async for chunk in response.aiter_raw():
                *lines, unread = (unread + chunk).split(b"\n")
                if len(unread) > MAX_REPLY_BYTES or response.num_bytes_downloaded > _MAX_STREAM_BYTES:
                    raise errors.too_large(MAX_REPLY_BYTES if len(unread) > MAX_REPLY_BYTES else _MAX_STREAM_BYTES)
                for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
                    if data == b"[DONE]":
                        return
                    if data:
                        yield read(self._reply(data))

    def _reply(self, body: bytes) -> Any:
        if not body.strip():
            raise errors.empty(is_cut=False)
        try:
            reply = from_json(body.removeprefix(b"\xef\xbb\xbf"))
        except ValueError:
            raise errors.broken("it is not JSON") from None
        if errors.is_error(reply):
            raise errors.from_status(200, {}, self.redactor.error(reply))
        return reply

    async def _error(self, response: httpx.Response) -> Any:
        try:
            return self.redactor.error(from_json(await _body(response, _MAX_ERROR_BYTES)))
        except (UpstreamError, ValueError, httpx.HTTPError):
            return None


@contextmanager
def _recorded() -> Iterator[None]:
    try:
        yield
    except UpstreamError as problem:
        _failures.labels(problem.code).inc()
        logger.warning("An attempt at the upstream failed: %s", problem.code)
        raise


async def _body(response: httpx.Response, most_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > most_bytes:
            raise errors.too_large(most_bytes)
    return bytes(body)
