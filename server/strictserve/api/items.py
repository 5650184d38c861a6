"""Reads input items, as Responses and decisions take them, into the messages of a chat."""

from typing import Any, Literal

from pydantic import BaseModel

from strictserve.api.messages import (
    CalledCustomTool,
    CalledFunction,
    ChatMessage,
    Content,
    ToolCall,
    missing,
    text_of,
)
from strictserve.api.protocol import unsupported
from strictserve.core.errors import ApiError
from strictserve.core.generation import Message

STORES_NOTHING = "this server stores nothing, so that any replica can answer"


class InputItem(BaseModel):
    """Other fields are left out: clients send back whole items as they got them."""

    type: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Content | None = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    input: str | None = None
    output: Content | None = None

    def as_message(self, param: str) -> ChatMessage:
        def needed(name: str) -> Any:
            if getattr(self, name) is None:
                raise missing(f"{param}.{name}")
            return getattr(self, name)

        match self.type or ("item_reference" if self.id and not self.role else "message"):
            case "message":
                return ChatMessage(role=needed("role"), content=self.content)
            case "reasoning":
                return ChatMessage(role="assistant", reasoning=text_of(self.content or "", f"{param}.content") or None)
            case "function_call":
                function = CalledFunction(name=needed("name"), arguments=self.arguments)
                return ChatMessage(role="assistant", tool_calls=[ToolCall(id=needed("call_id"), function=function)])
            case "custom_tool_call":
                custom = CalledCustomTool(name=needed("name"), input=needed("input"))
                return ChatMessage(role="assistant", tool_calls=[ToolCall(id=needed("call_id"), custom=custom)])
            case "function_call_output" | "custom_tool_call_output":
                output = text_of(needed("output"), f"{param}.output")
                return ChatMessage(role="tool", tool_call_id=needed("call_id"), content=output)
            case "item_reference":
                raise needs_storage(param, "Send the item itself")
            case _:
                raise unsupported(f"{param}.type", f"input items of type {self.type!r}")


def read_items(items: str | list[InputItem]) -> list[Message]:
    messages: list[Message] = []
    for index, item in enumerate([InputItem(role="user", content=items)] if isinstance(items, str) else items):
        message = item.as_message(f"input[{index}]").for_template(f"input[{index}]")
        if messages and messages[-1]["role"] == message["role"] == "assistant":
            message = _one_turn(messages.pop(), message)
        messages.append(message)
    return messages


def _one_turn(earlier: Message, later: Message) -> Message:
    """The thinking, text and calls of a turn come as items of their own."""
    turn = {**earlier, **later, "content": "\n".join(filter(None, (earlier["content"], later["content"])))}
    calls = [*earlier.get("tool_calls", ()), *later.get("tool_calls", ())]
    return {**turn, "tool_calls": calls} if calls else turn


def needs_storage(param: str, hint: str) -> ApiError:
    return ApiError(f"{param} cannot be used: {STORES_NOTHING}. {hint}.", param=param, code="unsupported_parameter")
