"""The body of a request to /v1/responses, and its input as the messages of a chat."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from strictserve.api.messages import (
    CalledCustomTool,
    CalledFunction,
    ChatMessage,
    ContentPart,
    ToolCall,
    missing,
    text_of,
)
from strictserve.api.protocol import ApiModel, ConversationRequest, Count, Effort, unsupported
from strictserve.chat.renderer import Message
from strictserve.core.errors import ApiError

STORES_NOTHING = "this server stores nothing, so that any replica can answer"


class TextOptions(ApiModel):
    format: dict[str, Any] | None = None
    verbosity: str | None = None


class ReasoningOptions(BaseModel):
    """Its other fields ask for summaries, which there are none of: the thinking comes back whole."""

    effort: Effort | None = None


class InputItem(BaseModel):
    """Other fields are left out: clients send back whole items as they got them."""

    type: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[ContentPart] | None = None
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    input: str | None = None
    output: str | list[ContentPart] | None = None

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
                raise _needs_storage(param, "Send the item itself")
            case _:
                raise unsupported(f"{param}.type", f"input items of type {self.type!r}")


class ResponsesRequest(ConversationRequest):
    input: str | list[InputItem] = Field(default_factory=list)
    instructions: str | None = None
    max_output_tokens: Count | None = None
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    include: list[str] = Field(default_factory=list)
    n: int = Field(1, ge=1, le=1)

    # Each of these needs something to be stored.
    previous_response_id: str | None = None
    conversation: Any = None
    prompt: Any = None
    background: bool = False

    # No effect: a prompt that is too long is refused, and the cap is on tools that a server runs itself.
    truncation: Literal["auto", "disabled"] = "disabled"
    max_tool_calls: int | None = None

    def refuse_stateful(self) -> None:
        for name in ("previous_response_id", "conversation", "prompt"):
            if getattr(self, name):
                raise _needs_storage(name, "Send the whole conversation as input, with the earlier output items")
        if self.background:
            raise _needs_storage("background", "Wait for the response, or stream it")

    def constraint_fields(self) -> dict[str, Any]:
        return {**super().constraint_fields(), "text.format": self.text.format}

    def token_limit(self) -> int | None:
        return self.max_output_tokens or super().token_limit()

    def logprobs(self) -> int | None:
        is_wanted = self.top_logprobs or "message.output_text.logprobs" in self.include
        return (self.top_logprobs or 0) if is_wanted else None

    def messages(self) -> list[Message]:
        messages: list[Message] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        items = [InputItem(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        for index, item in enumerate(items):
            message = item.as_message(f"input[{index}]").for_template(f"input[{index}]")
            if messages and messages[-1]["role"] == message["role"] == "assistant":
                message = _one_turn(messages.pop(), message)
            messages.append(message)
        if not messages:
            raise missing("input")
        return messages


def _one_turn(earlier: Message, later: Message) -> Message:
    """The thinking, text and calls of a turn come as items of their own."""
    turn = {**earlier, **later, "content": "\n".join(filter(None, (earlier["content"], later["content"])))}
    calls = [*earlier.get("tool_calls", ()), *later.get("tool_calls", ())]
    return {**turn, "tool_calls": calls} if calls else turn


def _needs_storage(param: str, hint: str) -> ApiError:
    return ApiError(f"{param} cannot be used: {STORES_NOTHING}. {hint}.", param=param, code="unsupported_parameter")
