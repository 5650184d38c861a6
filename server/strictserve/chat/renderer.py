"""Turns a conversation or a completion's text into a prompt, and the format that its answer must have."""

import json
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from strictserve.chat import instructions
from strictserve.chat.output_format import OutputFormat
from strictserve.chat.quoting import Quoter
from strictserve.chat.reasoning.tags import PARSERS
from strictserve.chat.reasoning.thinking import Thinking
from strictserve.chat.template import ChatTemplate
from strictserve.chat.tools import history
from strictserve.chat.tools.calling import Calling
from strictserve.chat.tools.config import ToolConfig
from strictserve.chat.tools.formats import BARE, PLAIN, CallFormat, for_template
from strictserve.core.constraints import Constraint
from strictserve.core.errors import prompt_too_long
from strictserve.core.generation import Message, Prompt

SchemaInPrompt = Literal["whole", "cut", "none"]
"""How a prompt shows a constraint. "cut" keeps it to a quarter of the context, which leaves room to answer."""


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    content: Constraint | None = None
    tool_config: ToolConfig | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """For the chat template."""
    schema_in_prompt: SchemaInPrompt = "cut"
    thinking_budget: int | None = None
    param: str = "messages"
    cache_salt: str | None = None
    model: str | None = None

    @property
    def answer_constraint(self) -> Constraint | None:
        """A required call leaves no text to constrain."""
        return None if self.tool_config and self.tool_config.required else self.content


class Renderer:
    def __init__(
        self, tokenizer: Any, context_tokens: int, chat_template: str | None = None, reasoning_parser: str | None = None
    ) -> None:
        self.quoter = Quoter(tokenizer)
        self._template = ChatTemplate(tokenizer, chat_template)
        self._context_tokens = context_tokens
        self._tokenizer = tokenizer
        self._reasoning_parser = reasoning_parser

    def chat(self, conversation: Conversation) -> tuple[Prompt, OutputFormat]:
        own, content = self._own_format(conversation), conversation.answer_constraint
        calling = _calling(conversation.tool_config, own) if conversation.tool_config else None
        shown = conversation.schema_in_prompt

        parts, tools = [], None
        if calling and (own or shown == "none"):
            functions = [(tool, tool.input) for tool in calling.tool_config.tools if tool.input and not tool.is_custom]
            tools = self.quoter.defused([for_template(tool, json.loads(held.schema)) for tool, held in functions])
        elif calling:
            parts.append(instructions.for_tools(calling, self._quote(shown)))
        if demand := self._demand(content, shown):
            parts.append(f"If you call no tool: {demand}" if calling else demand)

        messages = conversation.messages
        messages = history.in_own_format(messages, own) if own else history.in_plain_format(messages)
        text = self._template.render(messages, conversation.options, tools or None, "\n\n".join(parts))
        prompt = Prompt(
            self.tokens(text, conversation.param), conversation.param, conversation.cache_salt, conversation.model
        )
        return prompt, OutputFormat(content, calling, self._thinking(conversation, text.rstrip()))

    def completion(
        self, prompt: str | list[int], constraint: Constraint | None = None, shown: SchemaInPrompt = "cut"
    ) -> list[int]:
        instruction = self._demand(constraint, shown)
        instruction += "\n\n" if instruction else ""
        if isinstance(prompt, str):
            return self.tokens(instruction + prompt, "prompt", add_special_tokens=True)
        start = int(prompt[:1] == [self._tokenizer.bos_token_id])
        return prompt[:start] + self.tokens(instruction, "prompt") + prompt[start:]

    def past_thinking(self, prompt: Prompt, output_format: OutputFormat) -> Prompt:
        """The prompt with any thinking that the chat template has opened closed at once."""
        thinking = output_format.thinking
        if not (thinking and thinking.is_open):
            return prompt
        return prompt.extended(self.tokens(thinking.tags.end + thinking.tags.gap, prompt.param))

    def tokens(self, text: str, param: str, add_special_tokens: bool = False) -> list[int]:
        # Twice the context, so that the error for a near miss has the exact count.
        limit = 2 * self._context_tokens
        tokens = self.quoter.first_tokens(text, limit, add_special_tokens)
        if len(tokens) > limit:
            raise prompt_too_long(f"more than {limit}", self._context_tokens, param)
        return tokens

    def _demand(self, constraint: Constraint | None, shown: SchemaInPrompt) -> str:
        return instructions.for_constraint(constraint, self._quote(shown)) if constraint and shown != "none" else ""

    def _quote(self, shown: SchemaInPrompt) -> instructions.Quote:
        return partial(self.quoter.quote, max_tokens=self._context_tokens // (1 if shown == "whole" else 4))

    def _own_format(self, conversation: Conversation) -> CallFormat | None:
        tools, content, messages = conversation.tool_config, conversation.answer_constraint, conversation.messages
        if not (tools or history.has_calls(messages)):
            return None
        if history.has_custom_calls(messages) or (tools and any(tool.is_custom for tool in tools.tools)):
            return None  # No template has a way to show them.
        own = self._template.capabilities(conversation.options).call_format
        if own and not own.opening and tools and content and '"properties"' not in content.schema:
            return None  # With no mark before a call, such content could pass for one.
        return own

    def _thinking(self, conversation: Conversation, prompt: str) -> Thinking | None:
        parser = self._reasoning_parser
        tags = PARSERS[parser] if parser else self._template.capabilities(conversation.options).reasoning_tags
        if tags is None or prompt.endswith(tags.end):
            return None
        is_special = not self._tokenizer.decode(self.tokens(tags.end, "messages"), skip_special_tokens=True)
        return Thinking(tags, prompt.endswith(tags.start), conversation.thinking_budget, needs_grammar=is_special)


def _calling(tools: ToolConfig, own: CallFormat | None) -> Calling:
    return Calling(tools, own or (BARE if tools.required and len(tools.callable) == 1 else PLAIN))
