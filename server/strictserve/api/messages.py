"""The messages of a chat, and the form in which chat templates take them."""

import json
from collections import OrderedDict
from typing import Annotated, Any, Literal

from pydantic import ValidationInfo, field_validator, model_validator

from strictserve.api.fields import ApiModel, AtMost, Name, spend
from strictserve.core import limits
from strictserve.core.errors import ApiError
from strictserve.core.generation import ImagePart, Message

_THINKING_PARTS = ("thinking", "reasoning", "redacted_thinking", "reasoning_text")
_IMAGE_PARTS = ("image_url", "input_image", "image")


class ContentPart(ApiModel):
    idle_fields = frozenset(
        {"annotations", "logprobs", "citations", "signature", "parsed", "cache_control", "prompt_cache_breakpoint"}
        | {"id", "index", "detail", "input_audio", "file", "file_id", "file_data", "file_url", "filename"}
    )

    type: Name = "text"
    text: str | None = None
    refusal: str | None = None
    thinking: Any = None
    reasoning: Any = None
    data: Any = None
    image_url: Any = None
    source: Any = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, part: Any) -> Any:
        return {"text": part} if isinstance(part, str) else part

    def as_text(self) -> str | None:
        if self.type == "input_json" and self.data is not None:
            return json.dumps(self.data, ensure_ascii=False)
        if self.type == "refusal":
            return self.refusal
        # Go leaves out an empty string. A part with no type either could be anything.
        is_empty = self.text is None and "type" in self.model_fields_set
        return ("" if is_empty else self.text) if self.type.endswith("text") else None

    def as_image_url(self) -> str:
        """From a chat's `image_url`, Responses' `input_image` or Anthropic's `image`. Empty if it gives none."""
        stated = self.source if self.type == "image" else self.image_url
        if isinstance(stated, dict) and isinstance(stated.get("data"), str):
            return f"data:;base64,{stated['data']}"
        return url if isinstance(url := stated.get("url") if isinstance(stated, dict) else stated, str) else ""

    def as_thought(self) -> str:
        thought = self.thinking or self.reasoning or self.text
        pieces = thought if isinstance(thought, list) else [{"text": thought}]  # Mistral nests parts in it.
        return "".join(text for each in pieces if isinstance(each, dict) and isinstance(text := each.get("text"), str))


Content = str | Annotated[list[ContentPart], AtMost(limits.MAX_PARTS)]


def read_content(content: Content, param: str) -> Message:
    """All but the thinking, as a message's "content" and, if it has any, its "images"."""
    if isinstance(content, str):
        return {"content": content}
    texts, images, length = list[str](), [], 0
    for index, part in enumerate(content):
        place = f"{param}[{index}]"
        if part.type in _IMAGE_PARTS:
            images.append(ImagePart(length, part.as_image_url(), place))
        elif part.type not in _THINKING_PARTS:
            if (text := part.as_text()) is None:
                message = f"{place} of type {part.type!r} holds no text or image, and this server takes nothing else."
                raise ApiError(message, param=place, code="invalid_value")
            length += bool(texts) + len(text)
            texts.append(text)
    return {"content": "\n".join(texts)} | ({"images": images} if images else {})


def text_of(content: Content, param: str) -> str:
    read = read_content(content, param)
    refuse_images([read], "only a user's message or a tool's result can hold one")
    return str(read["content"])


def refuse_images(messages: list[Message], reason: str) -> None:
    for image in (image for message in messages for image in message.get("images", ())):
        raise ApiError(f"{image.param} is an image, but {reason}.", param=image.param, code="invalid_value")


def missing(param: str) -> ApiError:
    return ApiError(f"{param} is required.", param=param, code="missing_required_parameter")


def count_arguments(arguments: Any, info: ValidationInfo) -> Any:
    """They are JSON inside a string, which the limits on the body do not see."""
    if isinstance(arguments, str):
        brackets = arguments.count("[") + arguments.count("{")
        spend(info, brackets, limits.MAX_JSON_CONTAINERS, "brackets in its calls' arguments")
    return None if arguments == [] else arguments


def _for_upstream(extra_content: Any) -> dict[str, Any]:
    """An upstream model may have put this in a message or a call, and needs it back. Gemini's holds a signature."""
    return {"extra_content": extra_content} if extra_content and isinstance(extra_content, dict) else {}


class CalledFunction(ApiModel):
    idle_fields = frozenset({"parsed_arguments"})

    name: Name
    arguments: str | dict[str, Any] | None = None

    _count_arguments = field_validator("arguments", mode="before")(count_arguments)


class CalledCustomTool(ApiModel):
    name: Name
    input: str = ""


class ToolCall(ApiModel):
    idle_fields = frozenset({"type", "index"})

    id: str = ""
    function: CalledFunction | None = None
    custom: CalledCustomTool | None = None
    extra_content: Any = None

    def for_template(self, param: str) -> dict[str, Any]:
        return self._called(param) | _for_upstream(self.extra_content)

    def _called(self, param: str) -> dict[str, Any]:
        if self.custom:
            return {"id": self.id, "type": "custom", "custom": {"name": self.custom.name, "input": self.custom.input}}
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


class ChatMessage(ApiModel):
    idle_fields = frozenset({"type", "id", "refusal", "annotations", "audio", "parsed", "cache_control"})

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content | None = None
    name: Name | None = None
    tool_call_id: str | None = None
    tool_calls: Annotated[list[ToolCall], AtMost(limits.MAX_PARTS)] | None = None
    function_call: CalledFunction | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    extra_content: Any = None

    def for_template(self, param: str, content_field: str = "content") -> Message:
        if self.content is None and self.role == "user":
            raise missing(f"{param}.content")
        message = self.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
        message["role"] = {"developer": "system", "function": "tool"}.get(self.role, self.role)
        content, place = self.content or "", f"{param}.{content_field}"
        message |= (
            read_content(content, place)
            if message["role"] in ("user", "tool")
            else {"content": text_of(content, place)}
        )
        if calls := self.tool_calls or (self.function_call and [ToolCall(function=self.function_call)]):
            message["tool_calls"] = [call.for_template(f"{param}.tool_calls[{at}]") for at, call in enumerate(calls)]
        if isinstance(thought := self.reasoning_content or self.reasoning or self._thought_in_parts(), str):
            message["reasoning"] = message["reasoning_content"] = thought
        return message | _for_upstream(self.extra_content)

    def _thought_in_parts(self) -> str | None:
        parts = self.content if isinstance(self.content, list) else ()
        return "\n".join(filter(None, (part.as_thought() for part in parts if part.type in _THINKING_PARTS))) or None


Messages = Annotated[list[ChatMessage], AtMost(limits.MAX_MESSAGES)]


def read_messages(stated: list[ChatMessage]) -> list[Message]:
    """Calls without ids, as the deprecated `function_call` has them, are paired with their results in order."""
    messages = [message.for_template(f"messages[{index}]") for index, message in enumerate(stated)]
    unanswered: OrderedDict[str, None] = OrderedDict()
    for index, message in enumerate(messages):
        if "tool_calls" in message:
            for number, call in enumerate(message["tool_calls"]):
                call["id"] = call["id"] or f"call_{index}_{number}"
            unanswered = OrderedDict.fromkeys(call["id"] for call in message["tool_calls"])
        elif message["role"] == "tool" and unanswered:
            message["tool_call_id"] = message.get("tool_call_id") or next(iter(unanswered))
            unanswered.pop(message["tool_call_id"], None)
    return messages
