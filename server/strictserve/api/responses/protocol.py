"""A request to /v1/responses."""

from itertools import chain
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr

from strictserve.api.fields import ApiModel, AtMost, Options
from strictserve.api.items import InputItem, InputItems, not_stored, read_items, with_params
from strictserve.api.messages import missing
from strictserve.api.protocol import ConversationRequest, Count, ReasoningOptions
from strictserve.chat.renderer import Conversation
from strictserve.chat.tools.config import Tool, by_name, choose_tools, read_tools


class TextOptions(ApiModel):
    format: Options | None = None
    verbosity: str | None = None


class ResponsesRequest(ConversationRequest):
    input: str | InputItems = Field(default_factory=list)
    instructions: str | None = None
    max_output_tokens: Count | None = None
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    include: Annotated[list[str], AtMost(64)] = Field(default_factory=list)
    n: int = Field(1, ge=1, le=1)

    previous_response_id: str | None = None
    background: bool = False
    _earlier: list[InputItem] = PrivateAttr(default_factory=list)

    # These name objects that only OpenAI keeps.
    conversation: Any = None
    prompt: Any = None

    # No effect: a prompt that is too long is refused, and the cap is on tools that a server runs itself.
    truncation: Literal["auto", "disabled"] = "disabled"
    max_tool_calls: int | None = None

    def refuse_unsupported(self) -> None:
        if self.conversation:
            raise not_stored("conversation", "this server has no Conversations API. Use previous_response_id")
        if self.prompt:
            raise not_stored("prompt", "this server has no saved prompts. Send instructions and input")
        if self.background and self.store is False:
            raise not_stored("background", "a background response is read from the store, and store is false")

    def with_stored(self, earlier: list[InputItem], items: list[InputItem]) -> "ResponsesRequest":
        """The request with the conversation of its previous response, and with its references replaced."""
        resolved = self.model_copy(update={"input": items})
        resolved._earlier = earlier
        return resolved

    def constraint_fields(self) -> dict[str, Any]:
        return {**super().constraint_fields(), "text.format": self.text.format}

    def token_limit(self) -> int | None:
        return self.max_output_tokens or super().token_limit()

    def logprobs_wanted(self) -> int | None:
        is_wanted = self.top_logprobs or "message.output_text.logprobs" in self.include
        return (self.top_logprobs or 0) if is_wanted else None

    def as_conversation(self) -> Conversation:
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        tools = self._tools()
        names = {(tool.namespace, tool.own_name): name for name, tool in tools.items()}
        if not (messages := [*system, *read_items(self.input, names, self._earlier)]):
            raise missing("input")
        tool_config = choose_tools(tools, self.tool_choice, self.parallel_tool_calls)
        return self._conversation(messages, "input", self.reasoning.stated_effort(), tool_config)

    def _tools(self) -> dict[str, Tool]:
        stated, places = [self.tools], ["tools"]
        for param, item in with_params(self.input, self._earlier):
            if item.type == "additional_tools":
                stated.append(item.tools or [])
                places.append(f"{param}.tools")
        return by_name(chain.from_iterable(map(read_tools, stated, places)))
