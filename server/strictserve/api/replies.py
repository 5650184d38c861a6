"""Sends a request's outputs in any wire format, whole or as a stream of server-sent events."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any, Protocol

from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from strictserve.api.errors import as_api_error
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta, Outputs

Json = dict[str, Any]

LAST_EVENT = b"data: [DONE]\n\n"
STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class ResponseFormatter(Protocol):
    """One reply in one wire format. Either `whole` is called, or `events` for each delta and then `end`."""

    def whole(self, outputs: list[tuple[int, Delta]]) -> Json: ...

    def events(self, index: int, delta: Delta) -> Iterator[bytes]: ...

    def end(self, error: ApiError | None) -> Iterator[bytes]: ...


async def reply(outputs: Outputs, formatter: ResponseFormatter, stream: bool) -> Response:
    if not stream:
        async with aclosing(outputs):
            return JSONResponse(formatter.whole([output async for output in outputs]))
    # The status line waits for the first delta, so that a refusal is never inside a 200.
    return _EventStream(await anext(outputs), outputs, formatter)


def encode_event(payload: Json, name: str | None = None) -> bytes:
    # ASCII only: some clients split lines at U+2028 and U+0085 too.
    return (f"event: {name}\n" if name else "").encode() + b"data: " + to_json(payload, ensure_ascii=True) + b"\n\n"


class _EventStream(StreamingResponse):
    def __init__(self, first: tuple[int, Delta], rest: Outputs, formatter: ResponseFormatter) -> None:
        self._rest = rest
        super().__init__(self._events(first, formatter), media_type="text/event-stream", headers=STREAM_HEADERS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Closing the outputs is what frees the engine's slot when the client hangs up.
        async with aclosing(self._rest):
            await super().__call__(scope, receive, send)

    async def _events(self, output: tuple[int, Delta] | None, formatter: ResponseFormatter) -> AsyncGenerator[bytes]:
        failure = None
        try:
            while output:
                yield b"".join(formatter.events(*output))
                output = await anext(self._rest, None)
        except Exception as error:
            failure = as_api_error(error)
        yield b"".join(formatter.end(failure))
