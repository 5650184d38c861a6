"""Turns a conversation into a prompt and the shape of its answer, by what the chat template can do."""

import json
from dataclasses import dataclass, field
from typing import Any

from strictserve import instructions
from strictserve.answers.shape import Shape
from strictserve.constraints import Constraint
from strictserve.errors import ApiError
from strictserve.prompts import Message, Prompter
from strictserve.reasoning.marks import PARSERS, Marks, marks_of
from strictserve.reasoning.thinking import Thinking
from strictserve.tools import history
from strictserve.tools.calling import Calling
from strictserve.tools.formats import BARE, PLAIN, CallFormat, for_template, own_format
from strictserve.tools.offer import Offer


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    content: Constraint | None = None
    offer: Offer | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """For the chat template."""
    instructs: bool = True
    shows_whole: bool = False
    thinking_budget: int | None = None
    param: str = "messages"


def prepare(prompter: Prompter, talk: Conversation, reasoning_parser: str | None = None) -> tuple[list[int], Shape]:
    own = _own_format(prompter, talk)
    calling = _calling(talk.offer, own) if talk.offer else None
    content = None if talk.offer and talk.offer.required else talk.content

    parts, quote, tools = [], prompter.quote(talk.shows_whole), None
    if calling and (own or not talk.instructs):
        functions = [(tool, tool.input) for tool in calling.offer.tools if tool.input and not tool.is_custom]
        tools = prompter.quoter.defused([for_template(tool, json.loads(held.schema)) for tool, held in functions])
    elif calling:
        parts.append(instructions.for_tools(calling, quote))
    if content and talk.instructs and (demand := instructions.for_constraint(content, quote)):
        parts.append(f"If you call no tool: {demand}" if calling else demand)

    messages = history.in_own_format(talk.messages, own) if own else history.in_plain_format(talk.messages)
    text = prompter.chat_text(messages, "\n\n".join(parts), talk.options, tools or None)
    marks = PARSERS[reasoning_parser] if reasoning_parser else _marks(prompter, talk)
    thinking = _thinking(prompter, marks, text.rstrip(), talk.thinking_budget) if marks else None
    return prompter.tokens(text, talk.param), Shape(content, calling, thinking)


def _own_format(prompter: Prompter, talk: Conversation) -> CallFormat | None:
    offer, content = talk.offer, talk.content
    if not (offer or history.has_calls(talk.messages)):
        return None
    if history.has_custom_calls(talk.messages) or (offer and any(tool.is_custom for tool in offer.tools)):
        return None  # No template has a way to show them.
    own = own_format(lambda messages, tools: _probe(prompter, messages, talk.options, tools))
    if own and not own.opening and offer and not offer.required and content and '"properties"' not in content.schema:
        return None  # With no mark before a call, such content could pass for one.
    return own


def _calling(offer: Offer, own: CallFormat | None) -> Calling:
    return Calling(offer, own or (BARE if offer.required and len(offer.callable) == 1 else PLAIN))


def _marks(prompter: Prompter, talk: Conversation) -> Marks | None:
    return marks_of(prompter.template_source, lambda messages, more: _probe(prompter, messages, talk.options | more))


def _thinking(prompter: Prompter, marks: Marks, prompt: str, budget: int | None) -> Thinking | None:
    if prompt.endswith(marks.end):
        return None
    return Thinking(marks, prompt.endswith(marks.start), budget, needs_grammar=prompter.is_special(marks.end))


def _probe(prompter: Prompter, messages: list[Message], options: dict[str, Any], tools: list[Any] | None = None) -> str:
    try:
        return prompter.chat_text(messages, "", options, tools)
    except ApiError:
        return ""
