"""Reads a request's body as clients really send it, and drops the work when they hang up."""

import asyncio
import base64
from collections.abc import Callable, Coroutine
from typing import Any

import zstandard
from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from strictserve.api.errors import invalid_field
from strictserve.api.fields import read_request
from strictserve.api.json_body import parse_body
from strictserve.core.admission import current_request
from strictserve.core.errors import ApiError

MAX_BODY_BYTES = 8 << 20
MAX_BODY_BYTES_WITH_IMAGES = 64 << 20
BODY_SECONDS = 60
CLIENT_CLOSED_REQUEST = 499
# A smaller body is read sooner than a thread could take it over.
_SMALL_BODY_BYTES = 16 << 10
# vllm-router parses a chat and writes it out again, without the constraints that it does not know. So the proxy in
# front of it copies the client's own body into this header, which the router passes on.
ORIGINAL_BODY_HEADER = "x-strictserve-original-body"


class JsonRoute(APIRoute):
    async def json_in(self, request: Request, body: bytes) -> bytes:
        """A route whose clients wrap their JSON in something else overrides this."""
        return body

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        assert self.body_field
        model = self.body_field.field_info.annotation

        async def read_and_handle(request: Request, body: bytes) -> Response:
            body = await self.json_in(request, await _as_the_client_wrote_it(request, body))
            is_small = len(body) < _SMALL_BODY_BYTES
            value = interpret(body, model) if is_small else await asyncio.to_thread(interpret, body, model)
            _refuse_in_batch(value)
            return await handle(_ParsedRequest(request, body, value))

        async def handle_while_connected(request: Request) -> Response:
            try:
                body = await _read(request)
            except ClientDisconnect:
                return Response(status_code=CLIENT_CLOSED_REQUEST)
            work = asyncio.create_task(read_and_handle(request, body))
            # With the body read, the only message left to receive is the disconnect.
            hang_up = asyncio.ensure_future(request.receive())
            try:
                await asyncio.wait([work, hang_up], return_when=asyncio.FIRST_COMPLETED)
                return work.result() if work.done() else Response(status_code=CLIENT_CLOSED_REQUEST)
            finally:
                work.cancel()
                hang_up.cancel()

        return handle_while_connected


class _ParsedRequest(Request):
    """A request that is JSON whatever its Content-Type says, since `curl -d` calls everything a form."""

    def __init__(self, request: Request, body: bytes, value: Any) -> None:
        headers = [(name, value) for name, value in request.scope["headers"] if name != b"content-type"]
        super().__init__({**request.scope, "headers": [*headers, (b"content-type", b"application/json")]})
        self._raw = body
        self._value = value

    async def body(self) -> bytes:
        return self._raw

    async def json(self) -> Any:
        """FastAPI takes a validated model as it is."""
        return self._value


async def _read(request: Request) -> bytes:
    body = bytearray()
    try:
        # A request holds a place in the queue while its body arrives.
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                _require_within_limit(request, len(body))
    except TimeoutError:
        message = f"The body did not arrive within {BODY_SECONDS:g} s. {len(body)} bytes did."
        raise ApiError(message, code="body_timeout", status=408, headers={"Connection": "close"}) from None
    return bytes(body)


async def _as_the_client_wrote_it(request: Request, body: bytes) -> bytes:
    if original := request.headers.get(ORIGINAL_BODY_HEADER):
        # A gateway that judges requests by their bodies would not see this one, so the operator has to allow it.
        if not getattr(request.app.state, "behind_router", False):
            message = f"The header {ORIGINAL_BODY_HEADER} needs a server that was started with --behind-router."
            raise ApiError(message, code="unsupported_parameter")
        try:
            body = base64.b64decode(original, validate=True)
        except ValueError:
            raise ApiError(f"The header {ORIGINAL_BODY_HEADER} is not base64.", code="invalid_value") from None
    # TypeSafe's SDK compresses by default wherever Python has zstd.
    if request.headers.get("content-encoding") == "zstd":
        reader = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
        try:
            body = await asyncio.to_thread(reader.read, _limit(request) + 1)
        except zstandard.ZstdError as error:
            raise ApiError(f"The body is not valid zstd: {error}.", code="invalid_json") from None
    _require_within_limit(request, len(body))
    return body


def _limit(request: Request) -> int:
    return getattr(request.app.state, "max_body_bytes", MAX_BODY_BYTES)


def _require_within_limit(request: Request, size: int) -> None:
    if size > _limit(request):
        raise ApiError(f"The body is larger than {_limit(request) >> 20} MiB.", code="body_too_large", status=413)


def _refuse_in_batch(body: Any) -> None:
    context = current_request.get()
    for param in ("stream", "background") if context and context.is_batch else ():
        if getattr(body, param, False):
            message = f"{param} cannot be used in a batch, whose output file holds whole answers."
            raise ApiError(message, param=param, code="unsupported_parameter")


def interpret(body: bytes, model: Any) -> Any:
    fields = parse_body(body)
    try:
        return read_request(model, fields) if issubclass(model, BaseModel) else fields
    except ValidationError as error:
        raise invalid_field(error.errors(include_url=False, include_input=False)) from None
