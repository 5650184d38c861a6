"""Turns a conversation into a prompt and the shape of its answer, by what the chat template can do."""

import json
from dataclasses import dataclass, field
from typing import Any

from strictserve.chat import instructions
from strictserve.chat.output_format import OutputFormat
from strictserve.chat.reasoning.tags import PARSERS, ReasoningTags, reasoning_tags_of
from strictserve.chat.reasoning.thinking import Thinking
from strictserve.chat.renderer import Message, Renderer
from strictserve.chat.tools import history
from strictserve.chat.tools.calling import Calling
from strictserve.chat.tools.config import ToolConfig
from strictserve.chat.tools.formats import BARE, PLAIN, CallFormat, for_template, own_format
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    content: Constraint | None = None
    tool_config: ToolConfig | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """For the chat template."""
    instructs: bool = True
    shows_whole: bool = False
    thinking_budget: int | None = None
    param: str = "messages"


def prepare(
    renderer: Renderer, talk: Conversation, reasoning_parser: str | None = None
) -> tuple[list[int], OutputFormat]:
    own = _own_format(renderer, talk)
    calling = _calling(talk.tool_config, own) if talk.tool_config else None
    content = None if talk.tool_config and talk.tool_config.required else talk.content

    parts, quote, tools = [], renderer.quote(talk.shows_whole), None
    if calling and (own or not talk.instructs):
        functions = [(tool, tool.input) for tool in calling.tool_config.tools if tool.input and not tool.is_custom]
        tools = renderer.quoter.defused([for_template(tool, json.loads(held.schema)) for tool, held in functions])
    elif calling:
        parts.append(instructions.for_tools(calling, quote))
    if content and talk.instructs and (demand := instructions.for_constraint(content, quote)):
        parts.append(f"If you call no tool: {demand}" if calling else demand)

    messages = history.in_own_format(talk.messages, own) if own else history.in_plain_format(talk.messages)
    text = renderer.chat_text(messages, "\n\n".join(parts), talk.options, tools or None)
    marks = PARSERS[reasoning_parser] if reasoning_parser else _marks(renderer, talk)
    thinking = _thinking(renderer, marks, text.rstrip(), talk.thinking_budget) if marks else None
    return renderer.tokens(text, talk.param), OutputFormat(content, calling, thinking)


def _own_format(renderer: Renderer, talk: Conversation) -> CallFormat | None:
    tool_config, content = talk.tool_config, talk.content
    if not (tool_config or history.has_calls(talk.messages)):
        return None
    if history.has_custom_calls(talk.messages) or (tool_config and any(tool.is_custom for tool in tool_config.tools)):
        return None  # No template has a way to show them.
    own = own_format(lambda messages, tools: _probe(renderer, messages, talk.options, tools))
    if (
        own
        and not own.opening
        and tool_config
        and not tool_config.required
        and content
        and '"properties"' not in content.schema
    ):
        return None  # With no mark before a call, such content could pass for one.
    return own


def _calling(tool_config: ToolConfig, own: CallFormat | None) -> Calling:
    return Calling(tool_config, own or (BARE if tool_config.required and len(tool_config.callable) == 1 else PLAIN))


def _marks(renderer: Renderer, talk: Conversation) -> ReasoningTags | None:
    return reasoning_tags_of(
        renderer.template_source, lambda messages, more: _probe(renderer, messages, talk.options | more)
    )


def _thinking(renderer: Renderer, marks: ReasoningTags, prompt: str, budget: int | None) -> Thinking | None:
    if prompt.endswith(marks.end):
        return None
    return Thinking(marks, prompt.endswith(marks.start), budget, needs_grammar=renderer.is_special(marks.end))


def _probe(renderer: Renderer, messages: list[Message], options: dict[str, Any], tools: list[Any] | None = None) -> str:
    try:
        return renderer.chat_text(messages, "", options, tools)
    except ApiError:
        return ""
