"""OpenAI's Batch API."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from strictserve.api.fields import ApiModel, AtMost, Name
from strictserve.api.intake import JsonRoute
from strictserve.api.replies import Json
from strictserve.api.services import Services
from strictserve.api.stored import ExpiresAfter, as_list
from strictserve.store.batches import NewBatch
from strictserve.store.owned import Page, Record

Metadata = Annotated[dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]], AtMost(16)]

_PLAIN_FIELDS = (
    *("id", "status", "endpoint", "input_file_id", "output_file_id", "error_file_id", "metadata", "created_at"),
    *("in_progress_at", "expires_at", "finalizing_at", "completed_at", "failed_at", "expired_at"),
    *("cancelling_at", "cancelled_at"),
)


class BatchRequest(ApiModel):
    input_file_id: Name
    endpoint: Literal["/v1/chat/completions", "/v1/completions", "/v1/responses"]
    completion_window: Literal["24h"] = "24h"
    metadata: Metadata | None = None
    output_expires_after: ExpiresAfter | None = None


def routes(services: Services) -> APIRouter:
    router, posts = APIRouter(), APIRouter(route_class=JsonRoute)
    storage = services.storage

    @posts.post("/v1/batches")
    async def create_batch(body: BatchRequest) -> Json:
        store = storage.require()
        seconds = body.output_expires_after.seconds if body.output_expires_after else None
        new = NewBatch(body.input_file_id, body.endpoint, services.engine.model_names[0], body.metadata, seconds)
        batch = await store.run(store.batches.create, storage.owner(), new)
        storage.batches_changed()
        return _as_batch(batch)

    @router.get("/v1/batches")
    async def list_batches(after: str | None = None, limit: Annotated[int, Query(ge=1, le=100)] = 20) -> Json:
        store = storage.require()
        batches, has_more = await store.run(store.batches.page, storage.owner(), Page(limit, after))
        return as_list([_as_batch(batch) for batch in batches], has_more)

    @router.get("/v1/batches/{batch_id}")
    async def retrieve_batch(batch_id: str) -> Json:
        store = storage.require()
        return _as_batch(await store.run(store.batches.get, storage.owner(), batch_id))

    @router.post("/v1/batches/{batch_id}/cancel")
    async def cancel_batch(batch_id: str) -> Json:
        store = storage.require()
        batch = await store.run(store.batches.cancel, storage.owner(), batch_id)
        storage.batches_changed()
        return _as_batch(batch)

    router.include_router(posts)
    return router


def _as_batch(batch: Record) -> Json:
    return {
        "object": "batch",
        **{name: getattr(batch, name) for name in _PLAIN_FIELDS},
        "completion_window": "24h",
        "model": batch.model if batch.in_progress_at else None,
        "errors": {"object": "list", "data": batch.errors} if batch.errors else None,
        "request_counts": {"total": batch.total, "completed": batch.completed, "failed": batch.failed},
        "usage": {
            "input_tokens": batch.input_tokens,
            "input_tokens_details": {"cached_tokens": batch.cached_tokens},
            "output_tokens": batch.output_tokens,
            "output_tokens_details": {"reasoning_tokens": batch.reasoning_tokens},
            "total_tokens": batch.input_tokens + batch.output_tokens,
        },
    }
