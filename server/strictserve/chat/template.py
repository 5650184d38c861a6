"""A model's chat template: renders messages, and is probed once for its tool format and its thinking."""

import hashlib
import inspect
import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache, cached

from strictserve.chat.reasoning.tags import ReasoningTags, reasoning_tags_of
from strictserve.chat.tools.formats import CallFormat, own_format
from strictserve.core.errors import ApiError
from strictserve.core.generation import Message

_CACHED_PROBES = 256


@dataclass(frozen=True)
class Capabilities:
    call_format: CallFormat | None
    reasoning_tags: ReasoningTags | None


class ChatTemplate:
    def __init__(self, tokenizer: Any, source: str | None = None) -> None:
        self._tokenizer = tokenizer
        self._source = source
        self._reserved_options = set(inspect.signature(tokenizer.apply_chat_template).parameters) | {"messages"}
        # A request's chat_template_kwargs can change what the template does, so each set of them is probed.
        self.capabilities = cached(LRUCache(_CACHED_PROBES), _digest, threading.Lock())(self._probe)

    def render(
        self, messages: list[Message], options: dict[str, Any], tools: list[Any] | None = None, instruction: str = ""
    ) -> str:
        """`instruction` goes before the messages, where the prefix cache shares it."""
        if self._source is None and self._tokenizer.chat_template is None:
            raise ApiError(
                "This model has no chat template. Use /v1/completions, or start the server with --chat-template.",
                param="messages",
                code="no_chat_template",
            )
        if reserved := sorted(self._reserved_options & options.keys()):
            raise ApiError(f"chat_template_kwargs may not set {reserved[0]!r}.", param="chat_template_kwargs")
        if not instruction:
            return self._apply(messages, options, tools)
        first, *rest = messages
        if first["role"] != "system":
            with suppress(ApiError):  # Some templates have no system role.
                instructed = self._apply([{"role": "system", "content": instruction}, *messages], options, tools)
                return _with_default_system_prompt(instructed, self._apply(messages, options, tools), instruction)
        return self._apply([{**first, "content": f"{instruction}\n\n{first['content']}"}, *rest], options, tools)

    def _probe(self, options: dict[str, Any]) -> Capabilities:
        def attempt(messages: list[Message], more: dict[str, Any], tools: list[Any] | None = None) -> str:
            try:
                return self.render(messages, options | more, tools)
            except ApiError:
                return ""

        source = str(self._source or self._tokenizer.chat_template)
        call_format = own_format(lambda messages, tools: attempt(messages, {}, tools))
        return Capabilities(call_format, reasoning_tags_of(source, attempt))

    def _apply(self, messages: list[Message], options: dict[str, Any], tools: list[Any] | None) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                messages, tools=tools, chat_template=self._source, add_generation_prompt=True, tokenize=False, **options
            )
        except Exception as error:  # A template can raise anything at messages that it does not expect.
            raise ApiError(f"The model's chat template refused the messages: {error}", param="messages") from None
        return text


def _with_default_system_prompt(instructed: str, plain: str, instruction: str) -> str:
    """A template drops its own system prompt for a given one. It is what `plain` has in the instruction's place."""
    before, found, after = instructed.partition(instruction.strip())
    default = plain[len(before) : max(0, len(plain) - len(after))]
    if found and default.strip() and plain == before + default + after:
        return f"{before}{default}\n\n{found}{after}"
    return instructed


def _digest(options: dict[str, Any]) -> bytes:
    return hashlib.sha256(json.dumps(options).encode()).digest()
