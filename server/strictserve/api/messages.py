"""The messages of a chat, and the form in which chat templates take them."""

import json
from typing import Any, Literal

from pydantic import BaseModel

from strictserve.core.errors import ApiError


class ContentPart(BaseModel):
    type: str
    text: str | None = None
    refusal: str | None = None
    data: Any = None

    def as_text(self) -> str | None:
        if self.type == "input_json" and self.data is not None:
            return json.dumps(self.data, ensure_ascii=False)
        return self.refusal if self.type == "refusal" else self.text if self.type.endswith("text") else None


Content = str | list[ContentPart]


def text_of(content: Content, param: str) -> str:
    if isinstance(content, str):
        return content
    texts = []
    for index, part in enumerate(content):
        if (text := part.as_text()) is None:
            message = f"{param}[{index}] of type {part.type!r} holds no text, and this server takes text only."
            raise ApiError(message, param=f"{param}[{index}]", code="invalid_value")
        texts.append(text)
    return "\n".join(texts)


def missing(param: str) -> ApiError:
    return ApiError(f"{param} is required.", param=param, code="missing_required_parameter")


class CalledFunction(BaseModel):
    name: str
    arguments: str | dict[str, Any] | None = None


class CalledCustomTool(BaseModel):
    name: str
    input: str = ""


class ToolCall(BaseModel):
    id: str
    function: CalledFunction | None = None
    custom: CalledCustomTool | None = None

    def for_template(self, param: str) -> dict[str, Any]:
        if self.custom:
            return {"id": self.id, "type": "custom", "custom": self.custom.model_dump()}
        if not self.function:
            raise missing(f"{param}.function")
        arguments = self.function.arguments or {}
        if isinstance(arguments, str):
            try:
                parsed = json.loads(arguments)
                json.dumps(parsed, ensure_ascii=False).encode()  # Half of a surrogate pair must stay escaped.
                arguments = parsed
            except (ValueError, RecursionError):
                pass
        return {"id": self.id, "type": "function", "function": {"name": self.function.name, "arguments": arguments}}


class ChatMessage(BaseModel):
    """Other fields are left out: clients send back whole messages as they got them."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content | None = None
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[ToolCall] | None = None
    reasoning: Any = None
    reasoning_content: Any = None

    def for_template(self, param: str) -> dict[str, Any]:
        if self.content is None and self.role != "assistant":
            raise missing(f"{param}.content")
        message = self.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
        message["role"] = "system" if self.role == "developer" else self.role
        message["content"] = text_of(self.content or "", f"{param}.content")
        if self.tool_calls:
            calls = enumerate(self.tool_calls)
            message["tool_calls"] = [call.for_template(f"{param}.tool_calls[{index}]") for index, call in calls]
        if isinstance(thought := self.reasoning_content or self.reasoning, str):
            message["reasoning"] = message["reasoning_content"] = thought
        return message
