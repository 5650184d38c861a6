"""Reads a request's body as clients really send it, and drops the work when they hang up."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from strictserve.core.errors import ApiError

MAX_BODY_BYTES = 8 << 20
BODY_SECONDS = 60
CLIENT_CLOSED_REQUEST = 499


class JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_while_connected(request: Request) -> Response:
            try:
                body = await _read(request)
            except ClientDisconnect:
                return Response(status_code=CLIENT_CLOSED_REQUEST)
            work = asyncio.create_task(handle(_ParsedRequest(request, body)))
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

    def __init__(self, request: Request, body: bytes) -> None:
        headers = [(name, value) for name, value in request.scope["headers"] if name != b"content-type"]
        super().__init__({**request.scope, "headers": [*headers, (b"content-type", b"application/json")]})
        self._raw = body
        self._fields = _parse(body)

    async def body(self) -> bytes:
        return self._raw

    async def json(self) -> dict[str, Any]:
        return self._fields


async def _read(request: Request) -> bytes:
    body = bytearray()
    try:
        # A request holds a place in the queue while its body arrives.
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    message = f"The body is larger than {MAX_BODY_BYTES >> 20} MiB."
                    raise ApiError(message, code="body_too_large", status=413)
    except TimeoutError:
        message = f"The body did not arrive within {BODY_SECONDS:g} s. {len(body)} bytes did."
        raise ApiError(message, code="body_timeout", status=408, headers={"Connection": "close"}) from None
    return bytes(body)


def _parse(body: bytes) -> dict[str, Any]:
    if body.startswith(b"\x1f\x8b"):
        raise ApiError("The body is compressed with gzip. Send plain JSON.", code="invalid_json")
    try:
        fields = from_json(body.decode(json.detect_encoding(body)), allow_inf_nan=False)
    except UnicodeDecodeError as error:
        message = f"The body is not valid {error.encoding.upper()} at byte {error.start}. Send JSON as UTF-8."
        raise ApiError(message, code="invalid_json") from None
    except ValueError as error:
        if "recursion limit" in str(error):
            raise ApiError(f"The body is nested more than 200 deep: {error}.", code="invalid_json") from None
        raise ApiError(f"The body is not valid JSON: {error}.", code="invalid_json") from None
    if not isinstance(fields, dict):
        raise ApiError("The body must be a JSON object.", code="invalid_json")
    return fields
