"""A request to /v1/messages."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from strictserve.api.anthropic.messages import AnthropicMessage, Blocks, system_messages
from strictserve.api.fields import ApiModel, AtMost, Name, Options
from strictserve.api.items import not_stored
from strictserve.api.messages import missing
from strictserve.api.protocol import ConversationRequest, CountOrZero, Effort, StopStrings
from strictserve.chat.renderer import Conversation
from strictserve.chat.tools.config import ToolConfig, by_name, choose_tools, read_tools
from strictserve.core.generation import Message
from strictserve.core.limits import MAX_MESSAGES


class ThinkingOptions(ApiModel):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: int | None = Field(None, ge=0, lt=2**31)
    display: Name | None = None


class OutputConfig(ApiModel):
    format: Options | None = None
    effort: Effort | None = None


class ToolChoice(ApiModel):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: Name | None = None
    disable_parallel_tool_use: bool = False


class MessagesRequest(ConversationRequest):
    idle_fields = frozenset({"cache_control", "anthropic_version", "anthropic_beta"})

    messages: Annotated[list[AnthropicMessage], AtMost(MAX_MESSAGES)] = Field(min_length=1)
    system: Blocks = ""
    max_tokens: CountOrZero | None = None
    stop_sequences: StopStrings | None = None
    thinking: ThinkingOptions | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: Options | None = None
    tool_choice: ToolChoice = ToolChoice()
    n: int = Field(1, ge=1, le=1)
    thread: Any = None

    def refuse_unsupported(self) -> None:
        if self.thread:
            raise not_stored(
                "thread", "this server stores nothing of a Messages request. Send the whole conversation as messages"
            )

    def constraint_fields(self) -> dict[str, Any]:
        return {**super().constraint_fields(), "output_config.format": self.output_config.format}

    def logprobs_wanted(self) -> None:
        return None

    def stop_strings(self) -> list[str]:
        return [*(self.stop_sequences or ()), *super().stop_strings()]

    def as_conversation(self) -> Conversation:
        messages = system_messages(self.system)
        for index, message in enumerate(self.messages):
            messages += message.for_template(f"messages[{index}]")
        conversation = self._conversation(messages, "messages", self._effort(), self._tool_config())
        if self.thinking and self.thinking.type != "disabled":
            conversation = replace(conversation, options={"enable_thinking": True, **conversation.options})
            if self.thinking.budget_tokens is not None:
                conversation = replace(conversation, thinking_budget=self.thinking.budget_tokens)
        is_begun = messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]
        return replace(conversation, continue_final_message=is_begun)

    def _message_indexes(self, messages: list[Message]) -> Sequence[int]:
        indexes = [index for index, message in enumerate(self.messages) for _ in message.for_template("")]
        return [0] * (len(messages) - len(indexes)) + indexes  # The system message is no source.

    def _effort(self) -> Effort | None:
        # Unasked, Anthropic's models do not think, so their clients take the first block for the answer.
        is_asked = self.thinking_token_budget is not None or self.chat_template_kwargs.get("enable_thinking")
        thinks = self.thinking.type != "disabled" if self.thinking else is_asked
        return self.output_config.effort if thinks else "none"

    def _tool_config(self) -> ToolConfig | None:
        # Here "custom" is any tool that the caller defines.
        stated = [
            {**tool, "type": "function"} if isinstance(tool, dict) and tool.get("type") == "custom" else tool
            for tool in self.tools
        ]
        kind, name = self.tool_choice.type, self.tool_choice.name
        if kind == "tool" and name is None:
            raise missing("tool_choice.name")
        choice = {"any": "required", "tool": {"name": name}}.get(kind, kind)
        parallel = self.parallel_tool_calls is not False and not self.tool_choice.disable_parallel_tool_use
        return choose_tools(by_name(read_tools(stated, schema_key="input_schema")), choice, parallel)
