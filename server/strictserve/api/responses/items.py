"""A response's output items as they grow, with the events that tell of each step."""

import uuid
from collections.abc import Iterator

from strictserve.api.replies import Json
from strictserve.chat.tools.config import Tool
from strictserve.core.generation import Call


class Item:
    id_prefix = ""

    def __init__(self, output_index: int) -> None:
        self.status = "in_progress"
        self._id = f"{self.id_prefix}_{uuid.uuid4().hex}"
        self._output_index = output_index
        self._texts: list[str] = []

    def snapshot(self) -> Json:
        return {"id": self._id, "status": self.status, **self._fields("".join(self._texts))}

    def open(self) -> Iterator[Json]:
        yield {"type": "response.output_item.added", "output_index": self._output_index, "item": self.snapshot()}

    def extend(self, text: str) -> Iterator[Json]:
        self._texts.append(text)
        if text:
            yield self._delta(text)

    def close(self, status: str) -> Iterator[Json]:
        self.status = status
        yield from self._endings("".join(self._texts))
        yield {"type": "response.output_item.done", "output_index": self._output_index, "item": self.snapshot()}

    def _event(self, name: str, /, **fields: object) -> Json:
        return {"type": f"response.{name}", "item_id": self._id, "output_index": self._output_index, **fields}

    def _fields(self, text: str) -> Json:
        raise NotImplementedError

    def _delta(self, text: str) -> Json:
        raise NotImplementedError

    def _endings(self, text: str) -> Iterator[Json]:
        raise NotImplementedError


class _TextItem(Item):
    """An item with one content part."""

    part_type = ""

    def open(self) -> Iterator[Json]:
        for event in super().open():
            yield {**event, "item": {**event["item"], "content": []}}
        yield self._event("content_part.added", content_index=0, part=self._part(""))

    def _part(self, text: str) -> Json:
        return {"type": self.part_type, "text": text}

    def _delta(self, text: str) -> Json:
        return self._event(f"{self.part_type}.delta", content_index=0, delta=text)

    def _endings(self, text: str) -> Iterator[Json]:
        yield self._done(text)
        yield self._event("content_part.done", content_index=0, part=self._part(text))

    def _done(self, text: str) -> Json:
        return self._event(f"{self.part_type}.done", content_index=0, text=text)


class ReasoningItem(_TextItem):
    id_prefix = "rs"
    part_type = "reasoning_text"

    def _fields(self, text: str) -> Json:
        return {"type": "reasoning", "summary": [], "content": [self._part(text)]}


class MessageItem(_TextItem):
    id_prefix = "msg"
    part_type = "output_text"

    def __init__(self, output_index: int) -> None:
        super().__init__(output_index)
        self.logprobs: list[Json] = []
        self._sent_logprobs = 0

    def _fields(self, text: str) -> Json:
        return {"type": "message", "role": "assistant", "content": [self._part(text)]}

    def _part(self, text: str) -> Json:
        return {**super()._part(text), "annotations": [], "logprobs": list(self.logprobs)}

    def _delta(self, text: str) -> Json:
        unsent, self._sent_logprobs = self.logprobs[self._sent_logprobs :], len(self.logprobs)
        return {**super()._delta(text), "logprobs": unsent}

    def _done(self, text: str) -> Json:
        return {**super()._done(text), "logprobs": self.logprobs}


class CallItem(Item):
    def __init__(self, output_index: int, call: Call, tool: Tool | None) -> None:
        self._call = call
        self._names = {"name": tool.own_name, "namespace": tool.namespace} if tool else {"name": call.name}
        self.id_prefix, self._type, self._key = (
            ("ctc", "custom_tool_call", "input") if call.is_custom else ("fc", "function_call", "arguments")
        )
        super().__init__(output_index)

    def _fields(self, text: str) -> Json:
        return {"type": self._type, "call_id": self._call.id, **self._names, self._key: text}

    def _delta(self, text: str) -> Json:
        return self._event(f"{self._type}_{self._key}.delta", delta=text)

    def _endings(self, text: str) -> Iterator[Json]:
        # Clients run a tool on this event, so a cut call gets none.
        if self.status == "completed":
            yield self._event(f"{self._type}_{self._key}.done", name=self._names["name"], **{self._key: text})
