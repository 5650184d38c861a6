"""Turns a conversation or a completion's text into a prompt, and the format that its answer must have."""

import copy
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from strictserve.chat import instructions
from strictserve.chat.control_tokens import restored
from strictserve.chat.images import marked
from strictserve.chat.output_format import OutputFormat, Prefill
from strictserve.chat.quoting import Quoter
from strictserve.chat.reasoning.tags import PARSERS, THINK, ReasoningTags, Wrapping
from strictserve.chat.reasoning.thinking import Thinking
from strictserve.chat.template import ChatTemplate
from strictserve.chat.tools import history
from strictserve.chat.tools.arguments import why_unwritable
from strictserve.chat.tools.calling import Calling
from strictserve.chat.tools.config import ToolConfig
from strictserve.chat.tools.formats import BARE, PLAIN, CallFormat, for_template
from strictserve.chat.tools.results import in_call_order
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError, prompt_too_long
from strictserve.core.generation import ImagePart, Message, Prompt
from strictserve_grammar import Vocabulary

logger = logging.getLogger(__name__)

MAX_COUNTED_TOKENS = 1 << 17
"""Of a text that is only counted or truncated, if twice the context is less."""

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
    reasoning_effort: str | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    images: tuple[ImagePart, ...] = ()
    """Those that marks in the messages' text stand for."""

    def with_image_marks(self) -> "Conversation":
        """Its messages are then plain text, to be changed freely."""
        if not any("images" in message for message in self.messages):
            return self
        messages, images = marked(self.messages)
        return replace(self, messages=messages, images=tuple(images))

    @property
    def starts_a_turn(self) -> bool:
        return self.add_generation_prompt and not self.continue_final_message

    @property
    def answer_constraint(self) -> Constraint | None:
        """A required call leaves no text to constrain."""
        return None if self.tool_config and self.tool_config.required else self.content


class Renderer:
    def __init__(
        self,
        tokenizer: Any,
        context_tokens: int,
        chat_template: str | None = None,
        reasoning_parser: str | None = None,
        vocabulary: Vocabulary | None = None,
        attach_images: Callable[[Prompt, list[Any]], Prompt] | None = None,
    ) -> None:
        self._attach_images = attach_images
        self.template = ChatTemplate(tokenizer, chat_template, vocabulary)
        self._controls = self.template.controls
        self.quoter = Quoter(tokenizer, self._controls)
        self.context_tokens = context_tokens
        self.max_tokens = 2 * context_tokens  # So that the error for a near miss has the exact count.
        self._vocabulary = vocabulary
        self._tokenizer = tokenizer
        self._reasoning_parser = reasoning_parser
        self._noted_reasons: set[str] = set()

    def chat(self, conversation: Conversation) -> tuple[Prompt, OutputFormat]:
        if history.has_calls(conversation.messages):
            conversation = replace(conversation, messages=in_call_order(conversation.messages))
        conversation = self._defused(conversation.with_image_marks())
        if own := self._own_format(conversation):
            try:
                return self._chat(conversation, own)
            except ApiError as error:
                if error.code == "context_length_exceeded":
                    raise
                self._note_plain_format("the chat template cannot show a request's tools or earlier calls")
        return self._chat(conversation, None)

    def completion(
        self, prompt: str | list[int], constraint: Constraint | None = None, shown: SchemaInPrompt = "cut"
    ) -> list[int]:
        instruction = self._demand(constraint, shown)
        instruction += "\n\n" if instruction else ""
        if isinstance(prompt, str):
            return self.encoded(instruction + prompt, "prompt", add_special_tokens=True)
        start = int(prompt[:1] == [self._tokenizer.bos_token_id])
        return prompt[:start] + self.tokens(instruction, "prompt") + prompt[start:]

    def past_context(self) -> "Renderer":
        """One for prompts that are only counted, or are yet to be truncated."""
        renderer = copy.copy(self)
        renderer.max_tokens = max(self.max_tokens, MAX_COUNTED_TOKENS)
        return renderer

    def past_thinking(self, prompt: Prompt, output_format: OutputFormat) -> Prompt:
        """The prompt up to where the answer's text starts, with any thinking that it has opened closed at once."""
        if not (thinking := output_format.thinking):
            return prompt
        ending = (thinking.tags.end + thinking.tags.gap) * thinking.is_open
        return prompt.extended(self.encoded(ending + thinking.wrapping.opening, prompt.param))

    def tokens(self, text: str, param: str) -> list[int]:
        """A caller's text as ordinary tokens."""
        return self.encoded(self._controls.defused(text, param), param)

    def _defused(self, conversation: Conversation) -> Conversation:
        """With all the options that the template is to get, and with no control token left in the caller's text."""
        self.template.check_options(conversation.options)
        options = self._controls.defused(conversation.options, "chat_template_kwargs")
        if conversation.reasoning_effort:
            options = self.template.effort_options(conversation.reasoning_effort) | options
        messages = self._controls.defused(conversation.messages, conversation.param)
        if messages is not conversation.messages:
            tags = self._reasoning_tags(options) or THINK
            messages = [
                {**defused, "content": self._with_thinking_marks(typed["content"], tags)}
                if typed["role"] == "assistant"
                else defused
                for typed, defused in zip(conversation.messages, messages, strict=True)
            ]
        return replace(conversation, messages=messages, options=options)

    def _with_thinking_marks(self, content: str, tags: ReasoningTags) -> str:
        """A client may resend a turn as the model wrote it."""
        start = tags.start if content.lstrip().startswith(tags.start) else ""
        space, _, rest = content.partition(start) if start else ("", "", content)
        thought, end, answer = rest.partition(tags.end)
        return f"{space}{start}{self._controls.defused(thought)}{end}{self._controls.defused(answer)}"

    def _chat(self, conversation: Conversation, own: CallFormat | None) -> tuple[Prompt, OutputFormat]:
        content, shown = conversation.answer_constraint, conversation.schema_in_prompt
        calling = _calling(conversation.tool_config, own) if conversation.tool_config else None

        parts, tools = [], None
        if calling and ((own and own.lists_tools) or shown == "none"):
            functions = [(tool, tool.input) for tool in calling.tool_config.tools if tool.input and not tool.is_custom]
            tools = [for_template(tool, json.loads(held.schema)) for tool, held in functions]
            tools = self._controls.defused(tools, "tools")
        elif calling:
            parts.append(instructions.for_tools(calling, self._quote(shown)))
        if demand := self._demand(content, shown):
            parts.append(f"If you call no tool: {demand}" if calling else demand)

        messages, options = conversation.messages, conversation.options
        messages = history.in_own_format(messages, own) if own else history.in_plain_format(messages)
        if not conversation.starts_a_turn:
            ending = {"add_generation_prompt": False, "continue_final_message": conversation.continue_final_message}
            options = options | ending
        text = self.template.render(messages, options, tools or None, "\n\n".join(parts))
        # The model's own call format has the text's wrapping in it.
        wrapping = Wrapping() if calling and own else self.template.capabilities(conversation.options).wrapping
        tags = self._reasoning_tags(conversation.options)
        thinking = self._thinking(conversation, text, tags, wrapping) if tags else None
        if (content or calling) and conversation.starts_a_turn and not thinking:
            text += (tags.gap_after(text) if tags else "") + wrapping.opening  # A constraint leaves no room for these.
        tokens, output_format = self.encoded(text, conversation.param), OutputFormat(content, calling, thinking)
        if conversation.continue_final_message and content and not thinking:
            tokens, output_format = self._prefilled(conversation, text) or (tokens, output_format)
        prompt = Prompt(tokens, conversation.param, conversation.cache_salt, conversation.model)
        if conversation.images:
            assert self._attach_images
            prompt = self._attach_images(prompt, [image.pixels for image in conversation.images])
        return prompt, output_format

    def _prefilled(self, conversation: Conversation, text: str) -> tuple[list[int], OutputFormat] | None:
        """The content that the final message begins gets tokens of its own, which a matcher can follow."""
        begun, tags = conversation.messages[-1]["content"], self._reasoning_tags(conversation.options)
        if tags and tags.end in begun:
            begun = begun.partition(tags.end)[2].lstrip()
        if not begun:
            return None
        shown = next(filter(text.endswith, (begun, begun.rstrip(), begun.lstrip(), begun.strip())), None)
        if shown is None or self._vocabulary is None:
            raise ApiError("The model's chat template changes the final message's text.", param=conversation.param)
        prefill = Prefill(restored(begun), tuple(self._vocabulary.encode(restored(begun).encode())))
        tokens = [*self.encoded(text.removesuffix(shown), conversation.param), *prefill.tokens]
        return tokens, OutputFormat(conversation.answer_constraint, prefill=prefill)

    def encoded(self, text: str, param: str, add_special_tokens: bool = False) -> list[int]:
        """With any control tokens that the text spells."""
        limit = self.max_tokens
        tokens = self.quoter.first_tokens(text, limit, add_special_tokens)
        if len(tokens) > limit:
            raise prompt_too_long(f"more than {limit}", self.context_tokens, param)
        return tokens

    def _demand(self, constraint: Constraint | None, shown: SchemaInPrompt) -> str:
        return instructions.for_constraint(constraint, self._quote(shown)) if constraint and shown != "none" else ""

    def _quote(self, shown: SchemaInPrompt) -> instructions.Quote:
        return partial(self.quoter.quote, max_tokens=self.context_tokens // (1 if shown == "whole" else 4))

    def _own_format(self, conversation: Conversation) -> CallFormat | None:
        if not (conversation.tool_config or history.has_calls(conversation.messages)):
            return None
        own = self.template.capabilities(conversation.options).call_format
        if reason := _why_not(own, conversation) if own else "the chat template shows no format that can be enforced":
            self._note_plain_format(reason)
            return None
        return own

    def _note_plain_format(self, reason: str) -> None:
        """Logs each reason once. A reason holds none of a caller's text, so there are only a few."""
        if reason not in self._noted_reasons:
            self._noted_reasons.add(reason)
            logger.warning("Tool calls are in the plain format, not the model's own, where %s.", reason)

    def _reasoning_tags(self, options: dict[str, Any]) -> ReasoningTags | None:
        shown = self.template.capabilities(options).reasoning_tags
        named = PARSERS[self._reasoning_parser] if self._reasoning_parser else shown
        return shown if shown and named and shown.end == named.end else named

    def _thinking(
        self, conversation: Conversation, prompt: str, tags: ReasoningTags, wrapping: Wrapping
    ) -> Thinking | None:
        is_open = prompt.rstrip().endswith(tags.start)
        if conversation.continue_final_message:
            begun = conversation.messages[-1]["content"]
            if not (is_open := tags.start in begun and tags.end not in begun):
                return None
        if tags.is_closed_in(prompt) or not (is_open or conversation.starts_a_turn):
            return None
        is_special = not self._tokenizer.decode(self.encoded(tags.end, "messages"), skip_special_tokens=True)
        return Thinking(tags, is_open, conversation.thinking_budget, is_special or bool(wrapping), wrapping)


def _why_not(own: CallFormat, conversation: Conversation) -> str | None:
    """Why the model's own format cannot serve this conversation, if it cannot."""
    tools, content = conversation.tool_config, conversation.answer_constraint
    if history.has_custom_calls(conversation.messages) or (tools and any(tool.is_custom for tool in tools.tools)):
        return "a request has custom tools"
    if tools is None:
        return None
    if own.wrapping and not conversation.starts_a_turn:
        return "a request continues a turn"
    if content and not (own.follows_text or own.wrapping) and '"properties"' not in content.schema:
        return "a constraint's text could pass for a call"
    reasons = (why_unwritable(tool.input.schema, own.keyed) for tool in tools.callable if tool.input and own.keyed)
    return next(filter(None, reasons), None)


def _calling(tools: ToolConfig, own: CallFormat | None) -> Calling:
    return Calling(tools, own or (BARE if tools.required and len(tools.callable) == 1 else PLAIN))
