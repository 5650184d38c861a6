"""A request to /v1/responses."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from strictserve.api.items import InputItem, needs_storage, read_items
from strictserve.api.messages import (
    missing,
)
from strictserve.api.protocol import ApiModel, ConversationRequest, Count, Effort
from strictserve.chat.renderer import Conversation


class TextOptions(ApiModel):
    format: dict[str, Any] | None = None
    verbosity: str | None = None


class ReasoningOptions(BaseModel):
    """Its other fields ask for summaries, which there are none of: the thinking comes back whole."""

    effort: Effort | None = None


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

    def refuse_unsupported(self) -> None:
        for name in ("previous_response_id", "conversation", "prompt"):
            if getattr(self, name):
                raise needs_storage(name, "Send the whole conversation as input, with the earlier output items")
        if self.background:
            raise needs_storage("background", "Wait for the response, or stream it")

    def constraint_fields(self) -> dict[str, Any]:
        return {**super().constraint_fields(), "text.format": self.text.format}

    def token_limit(self) -> int | None:
        return self.max_output_tokens or super().token_limit()

    def logprobs_wanted(self) -> int | None:
        is_wanted = self.top_logprobs or "message.output_text.logprobs" in self.include
        return (self.top_logprobs or 0) if is_wanted else None

    def as_conversation(self) -> Conversation:
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        if not (messages := [*system, *read_items(self.input)]):
            raise missing("input")
        return self._conversation(messages, "input", self.reasoning.effort)
