"""The wire format of Responses. A stream sends the events, and a whole reply only the last snapshot."""

import time
import uuid
from collections.abc import Iterable, Iterator
from itertools import chain, count

from strictserve.api.formatters import TokenBytes, logprob_entries, response_usage
from strictserve.api.replies import Json, encode_event
from strictserve.api.responses.items import CallItem, Item, MessageItem, ReasoningItem
from strictserve.api.responses.protocol import ResponsesRequest
from strictserve.chat.tools.config import Tool
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta


class ResponsesFormatter:
    def __init__(self, body: ResponsesRequest, model: str, token_bytes: TokenBytes, tools: Iterable[Tool] = ()) -> None:
        self._in_namespaces = {tool.name: tool for tool in tools if tool.namespace}
        self._sequence_numbers = count()
        self.is_stored = False
        self._has_started = False
        self._token_bytes = token_bytes
        self._items: list[Item] = []
        self._open: Item | None = None
        self._logprobs: list[Json] = []
        self._fields: Json = {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "queued" if body.background else "in_progress",
            "model": model,
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            "previous_response_id": body.previous_response_id or None,
            "background": body.background,
            **body.model_dump(include={"instructions", "max_output_tokens", "temperature", "top_p", "reasoning"}),
            "tools": body.tools,
            "tool_choice": body.tool_choice,
            "parallel_tool_calls": body.parallel_tool_calls is not False,
            "text": {"format": body.text.format or {"type": "text"}},
            "metadata": body.metadata or {},
            "truncation": "disabled",
        }

    def whole(self, outputs: list[tuple[int, Delta]]) -> Json:
        for _, delta in outputs:
            list(self._add(delta))
        return self.snapshot()

    def queued(self) -> Iterator[bytes]:
        """The events of a background response before its first delta."""
        return map(self._encode, [self._lifecycle("created"), self._lifecycle("queued")])

    def events(self, index: int, delta: Delta) -> Iterator[bytes]:
        opening = []
        if not self._has_started:
            self._has_started, self._fields["status"] = True, "in_progress"
            names = ("in_progress",) if self._fields["background"] else ("created", "in_progress")
            opening = [self._lifecycle(name) for name in names]
        return map(self._encode, chain(opening, self._add(delta)))

    def end(self, error: ApiError | None) -> Iterator[bytes]:
        """The last event comes only here, so that the response can be stored before its caller is told it ended."""
        return map(self._encode, self._fail(error) if error else [self._lifecycle(self._fields["status"])])

    def snapshot(self) -> Json:
        return {**self._fields, "store": self.is_stored, "output": [item.snapshot() for item in self._items]}

    def _encode(self, event: Json) -> bytes:
        return encode_event({**event, "sequence_number": next(self._sequence_numbers)}, event["type"])

    def _add(self, delta: Delta) -> Iterator[Json]:
        self._logprobs += logprob_entries(delta.logprobs, self._token_bytes)
        if delta.reasoning:
            yield from self._extend(self._open or ReasoningItem(len(self._items)), delta.reasoning)
        is_empty_answer = delta.finish_reason == "stop" and not isinstance(self._open, MessageItem)
        if delta.text or is_empty_answer:
            message = self._open if isinstance(self._open, MessageItem) else MessageItem(len(self._items))
            yield from self._extend(message, "")
            message.logprobs += self._logprobs[delta.answer_start + len(message.logprobs) :]
            yield from message.extend(delta.text)
        for piece in delta.calls:
            tool = self._in_namespaces.get(piece.call.name)
            item = self._open if self._open and not piece.is_first else CallItem(len(self._items), piece.call, tool)
            yield from self._extend(item, piece.text)
            if piece.is_last:
                yield from self._close("completed")
        if delta.finish_reason:
            yield from self._finish(delta)

    def _fail(self, failure: ApiError) -> Iterator[Json]:
        if self._open:
            self._open.status = "incomplete"
        error = failure.body()["error"]
        self._fields |= {"status": "failed", "error": {"code": "server_error", "message": error["message"]}}
        # The SDKs raise at an event that has `error`, and other clients read the flat fields.
        yield {**error, "type": "error", "error": error}
        yield self._lifecycle("failed")

    def _extend(self, item: Item, text: str) -> Iterator[Json]:
        if item is not self._open:
            yield from self._close("completed")
            self._open = item
            self._items.append(item)
            yield from item.open()
        yield from item.extend(text)

    def _close(self, status: str) -> Iterator[Json]:
        if self._open:
            yield from self._open.close(status)
        self._open = None

    def _finish(self, delta: Delta) -> Iterator[Json]:
        is_cut = delta.finish_reason in ("length", "repetition")
        status = "incomplete" if is_cut else "completed"
        yield from self._close(status)
        ending = (
            {"incomplete_details": {"reason": "max_output_tokens"}} if is_cut else {"completed_at": int(time.time())}
        )
        self._fields |= {"status": status, "usage": response_usage(delta.usage), **ending, **delta.extensions()}

    def _lifecycle(self, name: str) -> Json:
        return {"type": f"response.{name}", "response": self.snapshot()}
