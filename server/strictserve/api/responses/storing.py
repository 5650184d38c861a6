"""Stores a response before its caller is told that it has ended, so that the next turn always finds it."""

from contextlib import aclosing

from fastapi.responses import JSONResponse, Response

from strictserve.api.replies import reply
from strictserve.api.responses.formatter import ResponsesFormatter
from strictserve.api.responses.history import History
from strictserve.api.storage import Storage
from strictserve.core.generation import Outputs
from strictserve.core.unknown_fields import note_ignored
from strictserve.store.database import StoreDown
from strictserve.store.quota import StoreFull


async def reply_and_store(
    storage: Storage, history: History, outputs: Outputs, formatter: ResponsesFormatter
) -> Response:
    """Storing is the default, so most callers have not asked for it, and must not fail with the store.

    They get their answer with `store: false`. A caller who asked, or who continues a stored response, gets the error.
    """
    store, body, owner = storage.store, history.body, storage.owner()
    if store is None or body.store is False:
        return await reply(outputs, formatter, body.stream)
    if is_required := bool(body.store or body.previous_response_id):
        await store.run(store.responses.require_room)
    formatter.is_stored = True

    async def save() -> None:
        response = formatter.snapshot()
        try:
            if store.database.is_hanging and not is_required:
                raise StoreDown
            await store.run(lambda: store.responses.save(owner, response, history.input_items()))
        except (StoreDown, StoreFull):
            formatter.is_stored = False
            if is_required:
                raise
            note_ignored("store")

    async def outputs_then_save() -> Outputs:
        async with aclosing(outputs):
            async for output in outputs:
                yield output
        await save()

    if body.stream:
        return await reply(outputs_then_save(), formatter, stream=True)
    async with aclosing(outputs):
        formatter.whole([output async for output in outputs])
    await save()
    return JSONResponse(formatter.snapshot())
