"""Brings the stored items that a request refers to into it, and prepares its own items for the store."""

import asyncio
import uuid
from dataclasses import dataclass

from strictserve.api.items import InputItem, as_items, not_stored
from strictserve.api.messages import ContentPart, missing
from strictserve.api.replies import Json
from strictserve.api.responses.protocol import ResponsesRequest
from strictserve.api.storage import STORES_NOTHING, Storage
from strictserve.core.errors import ApiError
from strictserve.core.limits import MAX_MESSAGES
from strictserve.store.store import Store
from strictserve.store.tables import is_id

_ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
}
_NOT_KEPT = "It may have expired or been deleted, or it was not stored."


@dataclass(frozen=True)
class History:
    body: ResponsesRequest
    """With the whole conversation in it."""
    _earlier: list[Json]
    _own: list[Json | InputItem]

    def input_items(self) -> list[Json]:
        """The whole conversation, each item with an id of its own."""
        items, ids = [], set[str]()
        for each in (*self._earlier, *self._own):
            item = _as_stored(each) if isinstance(each, InputItem) else each
            if not is_id(item.get("id", "")) or item["id"] in ids:
                item = {**item, "id": f"{_ID_PREFIXES.get(item['type'], 'item')}_{uuid.uuid4().hex}"}
            ids.add(item["id"])
            items.append(item)
        return items


async def read_history(storage: Storage, body: ResponsesRequest) -> History:
    stated = as_items(body.input)
    own: list[Json | InputItem] = list(stated)
    references = {index: item.id for index, item in enumerate(stated) if item.kind == "item_reference"}
    if not (body.previous_response_id or references):
        return History(body, [], own)
    earlier = await _conversation(storage, body.previous_response_id) if body.previous_response_id else []
    if references:
        for index, item in (await _referred(storage, references)).items():
            own[index] = item
    if len(earlier) + len(own) > MAX_MESSAGES:
        message = f"With its previous response, the conversation has more than {MAX_MESSAGES:,} items."
        raise ApiError(message, param="previous_response_id", code="context_length_exceeded")

    def resolved() -> ResponsesRequest:
        items = [InputItem.model_validate(each) if isinstance(each, dict) else each for each in own]
        return body.with_stored([InputItem.model_validate(each) for each in earlier], items)

    return History(await asyncio.to_thread(resolved), earlier, own)


def store_for(storage: Storage, param: str, advice: str) -> Store:
    if storage.store is None:
        raise not_stored(param, f"{STORES_NOTHING}. {advice}")
    return storage.store


async def _conversation(storage: Storage, response_id: str) -> list[Json]:
    param = "previous_response_id"
    store = store_for(storage, param, "Send the whole conversation as input, with the earlier output items")
    try:
        return await store.run(store.responses.conversation, storage.owner(), response_id)
    except ApiError as error:
        if error.status == 404:
            message = f"Previous response with id {response_id[:128]!r} not found. {_NOT_KEPT}"
            raise ApiError(message, param=param, code="previous_response_not_found") from None
        error.param = param
        raise


async def _referred(storage: Storage, references: dict[int, str | None]) -> dict[int, Json]:
    advice = "Send the item itself, as Vercel's AI SDK does if you set store: false"
    store = store_for(storage, f"input[{min(references)}]", advice)
    found = await store.run(store.responses.items, storage.owner(), [each or "" for each in references.values()])
    items = {}
    for index, item_id in references.items():
        if not item_id:
            raise missing(f"input[{index}].id")
        if item_id not in found:
            message = f"Item with id {item_id[:128]!r} not found. {_NOT_KEPT}"
            raise ApiError(message, param=f"input[{index}]", code="item_not_found", status=404)
        items[index] = found[item_id]
    return items


def _as_stored(item: InputItem) -> Json:
    """In the shape that OpenAI lists input items in, which reads back as the same message."""
    fields = {**item.model_dump(exclude_none=True), "type": item.kind, "status": "completed"}
    if item.kind == "message":
        parts = [ContentPart(text=item.content)] if isinstance(item.content, str) else item.content or []
        fields["content"] = [_as_stored_part(part, item.role == "assistant") for part in parts]
    elif item.kind == "reasoning":
        fields["summary"] = []
    return fields


def _as_stored_part(part: ContentPart, is_output: bool) -> Json:
    if part.type in ("text", "input_text", "output_text") and (text := part.as_text()) is not None:
        return (
            {"type": "output_text", "text": text, "annotations": []}
            if is_output
            else {"type": "input_text", "text": text}
        )
    return part.model_dump(exclude_none=True) | ({"detail": "auto"} if part.type == "input_image" else {})
