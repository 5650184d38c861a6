"""A background response runs on the replica that took it, and any replica reads it from the store."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi.responses import JSONResponse, Response, StreamingResponse

from strictserve.api.errors import as_api_error
from strictserve.api.replies import STREAM_HEADERS, Json, encode_event
from strictserve.api.responses.formatter import ResponsesFormatter
from strictserve.api.responses.history import History, store_for
from strictserve.api.storage import Storage
from strictserve.core import metrics
from strictserve.core.admission import Admission, RequestContext, current_request
from strictserve.core.errors import ApiError
from strictserve.core.generation import Outputs
from strictserve.store.database import StoreDown
from strictserve.store.responses import LOST, RUNNING
from strictserve.store.store import Store

logger = logging.getLogger(__name__)

_STREAM_SECONDS = 0.2
_PROGRESS_SECONDS = 1.0


async def start_in_background(
    storage: Storage, history: History, outputs: Outputs, formatter: ResponsesFormatter
) -> Response:
    """Returns once the request is in the engine, so a refusal is still an HTTP error."""
    store, owner = store_for(storage, "background", "Wait for the response, or stream it"), storage.owner()
    caller = current_request.get()
    assert caller and caller.admission, "only an online request can ask for this"
    caller.admission.leave_queue(caller)
    formatter.is_stored = True
    queued, is_streamed = formatter.snapshot(), history.body.stream
    run = _Run(outputs, formatter, is_streamed, caller, caller.admission)
    try:
        await run.reach_engine()
        await store.run(lambda: store.responses.save(owner, queued, history.input_items(), is_streamed))
    except BaseException:
        run.abort()
        raise
    storage.keep_running(run.keep_saving(store, queued["id"]))
    return await stored_stream(store, owner, queued["id"], -1) if is_streamed else JSONResponse(queued)


async def stored_stream(store: Store, owner: str, response_id: str, after: int) -> Response:
    """The events that follow number `after`, as they are saved."""

    async def follow(response: Json, events: list[bytes], last: int) -> AsyncGenerator[bytes]:
        try:
            while True:
                if events:
                    yield b"".join(events)
                last += len(events)
                if response["status"] not in RUNNING:
                    break
                await asyncio.sleep(_STREAM_SECONDS)
                response, events = await store.run(store.responses.events, owner, response_id, last)
        except ApiError as failure:
            error = as_api_error(failure).body()["error"]
            yield encode_event({**error, "type": "error", "error": error, "sequence_number": last + 1}, "error")
        if response["error"] == LOST:  # Its replica wrote no last event.
            event = {"type": "response.failed", "response": response, "sequence_number": last + 1}
            yield encode_event(event, "response.failed")

    response, events = await store.run(store.responses.events, owner, response_id, after)
    return StreamingResponse(follow(response, events, after), media_type="text/event-stream", headers=STREAM_HEADERS)


class _Run:
    """It takes a place in the queue like any online request, and has the same time limit and grace period."""

    def __init__(
        self,
        outputs: Outputs,
        formatter: ResponsesFormatter,
        is_streamed: bool,
        caller: RequestContext,
        admission: Admission,
    ) -> None:
        self._formatter = formatter
        self._is_streamed = is_streamed
        self._context = RequestContext(caller.request_id, caller.api_key_number, caller.caller)
        self._unsaved = list(formatter.queued())
        self._status = "queued"
        self._refusal: ApiError | None = None
        self._generating = asyncio.create_task(self._generate(outputs, admission))

    async def reach_engine(self) -> None:
        await self._context.reached_engine.wait()
        if self._refusal:
            raise self._refusal

    def abort(self) -> None:
        self._generating.cancel()

    async def keep_saving(self, store: Store, response_id: str) -> None:
        """Each save also renews the lease, and shows whether any replica has cancelled or deleted the response."""
        saved, is_wanted, has_ended = 0, True, False
        try:
            while is_wanted and not has_ended:
                await asyncio.wait(
                    [self._generating], timeout=_STREAM_SECONDS if self._is_streamed else _PROGRESS_SECONDS
                )
                has_ended, count = self._generating.done(), len(self._unsaved)
                response = self._formatter.snapshot() if has_ended else {"id": response_id, "status": self._status}
                events = self._unsaved[:count] if self._is_streamed else []
                try:
                    is_wanted = await store.run(store.responses.advance, response, saved, events)
                except StoreDown:
                    has_ended = False
                    await asyncio.sleep(_PROGRESS_SECONDS)
                else:
                    saved += len(events)
                    del self._unsaved[:count]
        except Exception:
            logger.exception("A background response could not be saved")
        finally:
            self.abort()

    async def _generate(self, outputs: Outputs, admission: Admission) -> None:
        current_request.set(self._context)
        failure = None
        try:
            async with admission.admit(self._context), aclosing(outputs):
                async for output in outputs:
                    self._context.reached_engine.set()
                    self._status = "in_progress"
                    self._unsaved += self._formatter.events(*output)
        except Exception as error:
            failure = as_api_error(error)
            if self._context.reached_engine.is_set():
                metrics.count_error(failure.code or f"http_{failure.status}", failure.status)
            else:
                self._refusal = failure
        finally:
            self._context.reached_engine.set()
        self._unsaved += self._formatter.end(failure)
