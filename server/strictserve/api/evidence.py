"""The input that a decision's questions are about, as chat messages."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from strictserve.api.messages import ContentPart, missing, text_of
from strictserve.chat.renderer import Message
from strictserve.core.errors import ApiError


class Part(ContentPart):
    data: dict[str, Any] | list[Any] | None = None


Content = str | list[Part]


class Item(BaseModel):
    type: Literal["message", "function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"] = (
        "message"
    )
    role: Literal["user", "developer", "system", "assistant"] | None = None
    content: Content | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    input: str | None = None
    output: Content | None = None


Evidence = str | Annotated[list[Item], Field(min_length=1)]


def as_text(content: Content, param: str) -> str:
    if isinstance(content, str):
        return content
    parts = [
        ContentPart(type="text", text=json.dumps(part.data, ensure_ascii=False))
        if part.type == "input_json" and part.data is not None
        else part
        for part in content
    ]
    return text_of(parts, param)


def as_messages(evidence: Evidence) -> list[Message]:
    if isinstance(evidence, str):
        return [{"role": "user", "content": evidence}]
    messages: list[Message] = []
    call_ids: set[str] = set()
    for index, item in enumerate(evidence):
        message = _as_message(item, f"input[{index}]", call_ids)
        # Calls in a row are one turn.
        if "tool_calls" in message and messages and messages[-1]["role"] == "assistant":
            messages[-1].setdefault("tool_calls", []).extend(message["tool_calls"])
        else:
            messages.append(message)
    return messages


def _as_message(item: Item, param: str, call_ids: set[str]) -> Message:
    def needed(name: str) -> Any:
        if (value := getattr(item, name)) is None:
            raise missing(f"{param}.{name}")
        return value

    if item.type == "message":
        role = "system" if item.role == "developer" else needed("role")
        return {"role": role, "content": as_text(needed("content"), f"{param}.content")}
    call_id = needed("call_id")
    if item.type.endswith("_output"):
        if call_id not in call_ids:
            message = f"{param} is the output of the call {call_id!r}, which does not come before it."
            raise ApiError(message, param=f"{param}.call_id", code="invalid_value")
        return {"role": "tool", "tool_call_id": call_id, "content": as_text(needed("output"), f"{param}.output")}
    call_ids.add(call_id)
    if item.type == "function_call":
        call = {"type": "function", "function": {"name": needed("name"), "arguments": needed("arguments")}}
    else:
        call = {"type": "custom", "custom": {"name": needed("name"), "input": needed("input")}}
    return {"role": "assistant", "content": "", "tool_calls": [{"id": call_id, **call}]}
