"""A model's chat template: renders messages so that none is lost, and is probed once for how the model answers."""

import hashlib
import inspect
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, reduce
from typing import Any, TypeVar

from cachetools import LRUCache, cached

from strictserve.chat import shaping
from strictserve.chat.control_tokens import ControlTokens, restored
from strictserve.chat.images import with_image_parts
from strictserve.chat.probe import Probe
from strictserve.chat.reasoning.effort import effort_options
from strictserve.chat.reasoning.tags import answer_marks
from strictserve.chat.tools.discovery import call_format_of
from strictserve.chat.tools.formats import CallFormat
from strictserve.core.errors import ApiError
from strictserve.core.generation import Message
from strictserve_grammar import Vocabulary

Options = dict[str, Any]
Result = TypeVar("Result")

_CACHED_PROBES = 256
_QUESTION = [{"role": "user", "content": "Hi"}]
_PARAMETERS = {"type": "object", "properties": {"x": {"type": "string", "description": "Any"}}, "required": ["x"]}
_TOOLS = [{"type": "function", "function": {"name": "f", "description": "Any", "parameters": _PARAMETERS}}]


class Capabilities:
    """How the model answers, as far as the template shows it."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self.reasoning_tags, self.wrapping = answer_marks(probe)

    @cached_property
    def call_format(self) -> CallFormat | None:
        return call_format_of(self._probe, self.reasoning_tags, self.wrapping)


class ChatTemplate:
    """Jinja, or a tokenizer class that renders in Python. A `source` takes the place of either."""

    def __init__(self, tokenizer: Any, source: str | None = None, vocabulary: Vocabulary | None = None) -> None:
        self._tokenizer = tokenizer
        self._override = source
        *own, self._jinja = filter(None, (vars(kind).get("apply_chat_template") for kind in type(tokenizer).__mro__))
        self._reserved_options = set(inspect.signature(self._jinja).parameters) | {"messages"}
        stated = source or tokenizer.chat_template or ""
        self.source: str = "\n".join(stated.values()) if isinstance(stated, dict) else stated
        self.controls = ControlTokens(tokenizer, self.source, vocabulary)
        self._end_tokens = vocabulary.end_tokens if vocabulary else {tokenizer.eos_token_id} - {None}
        self.exists = bool(self.source or own)
        # A request's chat_template_kwargs can change what the template does, so each set of them is probed.
        self.capabilities = _remembered(self._probe)
        self.effort_options = _remembered(self._effort_options)
        self._steps = _remembered(self._find_steps)

    def check_options(self, options: Options) -> None:
        if reserved := sorted(self._reserved_options & options.keys()):
            raise ApiError(f"chat_template_kwargs may not set {reserved[0]!r}.", param="chat_template_kwargs")

    def render(
        self, messages: list[Message], options: Options, tools: list[Any] | None = None, instruction: str = ""
    ) -> str:
        """`instruction` goes before the messages, where the prefix cache shares it."""
        if not self.exists:
            raise ApiError(
                "This model has no chat template. Use /v1/completions, or start the server with --chat-template.",
                param="messages",
                code="no_chat_template",
            )
        if not instruction:
            return self._shaped(messages, options, tools)
        first, *rest = messages
        if first["role"] == "system":
            return self._shaped([{**first, "content": f"{instruction}\n\n{first['content']}"}, *rest], options, tools)
        instructed = self._shaped([{"role": "system", "content": instruction}, *messages], options, tools)
        return _with_default_system_prompt(instructed, self._attempt(messages, options, tools), instruction)

    def _shaped(self, messages: list[Message], options: Options, tools: list[Any] | None) -> str:
        steps = self._steps(*shaping.outline(messages), options, bool(tools))
        shaped = reduce(lambda turns, step: step(turns), steps, messages)
        return self._apply([with_image_parts(message) for message in shaped], options, tools)

    def _find_steps(
        self, outline: list[Message], roles: dict[str, str], options: Options, has_tools: bool
    ) -> tuple[shaping.Step, ...]:
        """Labels show what a template drops, where real texts may repeat each other or come out escaped."""
        lost: list[str] = []
        for steps, turns in shaping.shapes(outline):
            for more, shown in (((), turns), ((shaping.as_parts,), shaping.as_parts(turns))):
                text = self._attempt(shown, options, _TOOLS if has_tools else None).lower()
                if not text or (more and shaping.shows_parts_raw(text)):
                    continue
                if not (missing := shaping.missing_labels(roles, text)):
                    return (*steps, *more)
                lost = lost or missing
        if lost:
            message = f"The model's chat template would drop the text of a message with the role {roles[lost[0]]!r}."
            raise ApiError(message, param="messages", code="invalid_value")
        return ()  # It refuses every shape, and says why when it is given the real messages.

    def _probe(self, options: Options) -> Capabilities:
        def attempt(messages: list[Message], more: Options, tools: list[Any] | None = None) -> str:
            return self._attempt(messages, options | more, tools)

        end_marks = self._tokenizer.convert_ids_to_tokens(list(self._end_tokens))
        return Capabilities(Probe(attempt, self.source, self.controls.pattern.pattern, end_marks))

    def _effort_options(self, effort: str) -> Options:
        return effort_options(effort, self.source, lambda options: bool(self._attempt(_QUESTION, options)))

    def _attempt(self, messages: list[Message], options: Options, tools: list[Any] | None = None) -> str:
        with suppress(ApiError):
            return self._apply(messages, options, tools)
        return ""

    def _apply(self, messages: list[Message], options: Options, tools: list[Any] | None) -> str:
        options = {"add_generation_prompt": True, **options, "tools": tools, "tokenize": False}
        try:
            if self._override:
                return str(self._jinja(self._tokenizer, messages, chat_template=self._override, **options))
            return str(self._tokenizer.apply_chat_template(messages, **options))
        except Exception as error:  # A template can raise anything at messages that it does not expect.
            message = f"The model's chat template refused the messages: {restored(str(error))}"
            raise ApiError(message, param="messages") from None


def _with_default_system_prompt(instructed: str, plain: str, instruction: str) -> str:
    """A template drops its own system prompt for a given one. It is what `plain` has in the instruction's place."""
    before, found, after = instructed.partition(instruction.strip())
    default = plain[len(before) : max(0, len(plain) - len(after))]
    if found and default.strip() and plain == before + default + after:
        return f"{before}{default}\n\n{found}{after}"
    return instructed


def _remembered(function: Callable[..., Result]) -> Callable[..., Result]:
    def digest(*arguments: Any) -> bytes:
        return hashlib.sha256(json.dumps(arguments).encode()).digest()

    return cached(LRUCache(_CACHED_PROBES), digest, threading.Lock())(function)
