"""Reads input items, as Responses and decisions take them, into the messages of a chat."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import field_validator

from strictserve.api.fields import ApiModel, AtMost, Name
from strictserve.api.messages import (
    CalledCustomTool,
    CalledFunction,
    ChatMessage,
    Content,
    ToolCall,
    count_arguments,
    missing,
)
from strictserve.api.protocol import Tools, unsupported
from strictserve.core.errors import ApiError
from strictserve.core.generation import Message
from strictserve.core.limits import MAX_MESSAGES
from strictserve.core.unknown_fields import is_strict, note_ignored

# What another server ran for an earlier turn. The message after it has what came of it.
_HOSTED_ITEMS = {
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_list_tools", "mcp_call", "tool_search_call", "tool_search_output"),
}

ToolNames = Mapping[tuple[str | None, str], str]
"""What the model calls each tool, by its namespace and its own name."""


class InputItem(ApiModel):
    idle_fields = frozenset({"status", "summary", "encrypted_content", "phase", "caller", "async", "parsed_arguments"})

    type: Name | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Content | None = None
    id: str | None = None
    call_id: str | None = None
    name: Name | None = None
    namespace: Name | None = None
    arguments: str | dict[str, Any] | None = None
    input: str | None = None
    output: Content | None = None
    tools: Tools | None = None

    _count_arguments = field_validator("arguments", mode="before")(count_arguments)

    @property
    def kind(self) -> str:
        return self.type or ("item_reference" if self.id and not self.role else "message")

    def as_message(self, param: str, tool_names: ToolNames) -> ChatMessage | None:
        def needed(name: str) -> Any:
            if getattr(self, name) is None:
                raise missing(f"{param}.{name}")
            return getattr(self, name)

        def tool_name() -> Any:
            return tool_names.get((self.namespace, needed("name")), self.name)

        match self.kind:
            case "message":
                return ChatMessage(role=needed("role"), content=self.content)
            case "reasoning":
                parts = self.content or ""
                thought = parts if isinstance(parts, str) else "\n".join(part.as_thought() for part in parts)
                return ChatMessage(role="assistant", reasoning=thought or None)
            case "function_call":
                function = CalledFunction(name=tool_name(), arguments=self.arguments)
                return ChatMessage(role="assistant", tool_calls=[ToolCall(id=needed("call_id"), function=function)])
            case "custom_tool_call":
                custom = CalledCustomTool(name=tool_name(), input=self.input or "")
                return ChatMessage(role="assistant", tool_calls=[ToolCall(id=needed("call_id"), custom=custom)])
            case "function_call_output" | "custom_tool_call_output":
                return ChatMessage(role="tool", tool_call_id=needed("call_id"), content=self.output)
            case "additional_tools":
                return None
            case hosted if hosted in _HOSTED_ITEMS and not is_strict():
                note_ignored(hosted)
                return None
            case "item_reference":
                raise not_stored(param, "an item_reference works at /v1/responses only. Send the item itself")
            case _:
                raise unsupported(f"{param}.type", f"input items of type {self.type!r}")


InputItems = Annotated[list[InputItem], AtMost(MAX_MESSAGES)]


def as_items(stated: str | list[InputItem]) -> list[InputItem]:
    return [InputItem(role="user", content=stated)] if isinstance(stated, str) else stated


def with_params(items: str | list[InputItem], earlier: Sequence[InputItem] = ()) -> list[tuple[str, InputItem]]:
    """Each item of a conversation, with the place in the request that an error about it names."""
    return [
        *(("previous_response_id", item) for item in earlier),
        *((f"input[{index}]", item) for index, item in enumerate(as_items(items))),
    ]


def read_items(
    items: str | list[InputItem], tool_names: ToolNames | None = None, earlier: Sequence[InputItem] = ()
) -> list[Message]:
    read = [
        message.for_template(param, "output" if message.role == "tool" else "content")
        for param, item in with_params(items, earlier)
        if (message := item.as_message(param, tool_names or {}))
    ]
    messages: list[Message] = []
    for is_assistant, run in groupby(read, lambda message: message["role"] == "assistant"):
        pieces = list(run)
        messages += [one_turn(pieces)] if is_assistant else pieces
    return messages


def one_turn(pieces: list[Message]) -> Message:
    """The thinking, text and calls of a turn come as items of their own."""
    turn = {name: value for piece in pieces for name, value in piece.items()}
    turn["content"] = "\n".join(filter(None, (piece["content"] for piece in pieces)))
    calls = [call for piece in pieces for call in piece.get("tool_calls", ())]
    return {**turn, "tool_calls": calls} if calls else turn


def not_stored(param: str, reason: str) -> ApiError:
    return ApiError(f"{param} cannot be used: {reason}.", param=param, code="unsupported_parameter")
