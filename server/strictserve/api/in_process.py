"""Sends a request down the same way as an online one, with no HTTP connection."""

from dataclasses import dataclass

import httpx
from starlette.types import ASGIApp

from strictserve.core.admission import RequestContext, current_request


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    """The JSON that an online caller would get, which is an error object if the status is 400 or more."""


async def post(app: ASGIApp, path: str, body: bytes, context: RequestContext | None = None) -> Reply:
    """Calls a route of `build_app`. Cancelling the call aborts the request in the engine.

    No key is checked and no queue limit applies, so the caller decides how many requests are in flight.
    """
    # The app raises an unexpected error again after it has logged it and answered with a 500.
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    token = current_request.set(context or RequestContext())
    try:
        response = await transport.handle_async_request(httpx.Request("POST", f"http://local{path}", content=body))
        return Reply(response.status_code, await response.aread())
    finally:
        current_request.reset(token)
