"""How a model writes its calls, and the formats that no chat template has to show."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from strictserve.chat.reasoning.tags import Wrapping
from strictserve.chat.tools.config import Tool
from strictserve_grammar.analysis import JSON_TYPES, KeyedSyntax

NAME, INDEX, ID = "{name}", "{index}", "{id}"
"""Stand in a head or a tail for the tool's name, and for a number and an id that the model makes up."""


@dataclass(frozen=True)
class CallFormat:
    """Calls are `opening`, then `head`, the arguments and `tail` for each, with `separator` between, then `closing`."""

    head: str
    tail: str = ""
    separator: str | None = None
    """None if the format has room for one call only."""
    opening: str = ""
    closing: str = ""
    other_heads: tuple[str, ...] = ()
    other_tails: tuple[str, ...] = ()
    other_closings: tuple[str, ...] = ()
    leads: tuple[str, ...] = ()
    """What may come before `opening`, mostly space."""
    keyed: KeyedSyntax | None = None
    """How arguments are written, if not as JSON."""
    sorts_keys: bool = False

    trigger: str = ""
    """What calls start with, and free text does not."""
    follows_text: bool = False
    """Calls may come after free text, which then holds no `trigger` anywhere. `opening` starts with it."""
    wrapping: Wrapping = field(default_factory=Wrapping)
    after_wrapped_text: str = ""
    """Takes the place of `opening` after text in its wrapping, if calls may follow that."""
    text_ends: tuple[str, ...] = ()
    """The marks that end free text in its wrapping."""
    custom_head: str = ""
    """What comes before a custom tool's text. That text may hold anything, so it runs to the end of the answer."""

    lists_tools: bool = True
    shows_calls: bool = True
    """What the chat template does. The server does the rest."""
    ids: Literal["any", "short", "named"] = "any"
    """Those of earlier calls: Mistral takes nine letters and digits, and Kimi `functions.NAME:INDEX`."""
    arguments_as_text: bool = False
    no_content: Literal[""] | None = ""
    """What the template wants of an earlier call."""

    @property
    def closings(self) -> tuple[str, ...]:
        return (self.closing, *self.other_closings)

    @property
    def style(self) -> str:
        if self.keyed is None:
            return "JSON"
        return "pythonic" if self.keyed.has_escapes else "bare keys" if self.keyed.quote else "XML"

    def head_of(self, name: str, is_custom: bool = False) -> str:
        return (self.custom_head if is_custom else self.head).replace(NAME, name)

    def written(self, calls: list[tuple[str, Any]]) -> str:
        """Calls, each a name and its arguments, as the model would write them."""
        texts = [
            (self.head_of(name) + self._arguments(arguments) + self.tail).replace(INDEX, str(index))
            for index, (name, arguments) in enumerate(calls)
        ]
        return self.opening + (self.separator or "").join(texts) + self.closing

    def _arguments(self, arguments: Any) -> str:
        if isinstance(arguments, str):
            return arguments
        if self.keyed is None or not isinstance(arguments, dict):
            return json.dumps(arguments, ensure_ascii=False)
        syntax = self.keyed
        members = [key + _linked(syntax, value) for key, value in arguments.items()]
        return syntax.first + syntax.joiner.join(members) + syntax.last if members else syntax.empty


def _linked(syntax: KeyedSyntax, value: Any) -> str:
    link = syntax.links["string" if isinstance(value, str) else "number"]
    if syntax.has_escapes:
        return link + repr(value)
    return link + (syntax.quote + value + syntax.quote if isinstance(value, str) else json.dumps(value))


HERMES = CallFormat(
    head='\n{"name": "{name}", "arguments": ',
    tail="}\n</tool_call>",
    separator="\n<tool_call>",
    opening="<tool_call>",
    trigger="<tool_call>",
    follows_text=True,
    custom_head='\n{"name": "{name}"}\n',
)
# What we teach a model that has no format of its own: the one most often seen in training text.
PLAIN = HERMES
# Where nothing but calls to one tool may come, their arguments are the whole answer, a line each.
BARE = CallFormat(head="", separator="\n")

_LFM2 = CallFormat(
    head="{name}(",
    separator=", ",
    opening="<|tool_call_start|>[",
    closing="]<|tool_call_end|>",
    keyed=KeyedSyntax("", dict.fromkeys(JSON_TYPES, "="), ", ", ")", ")", '"', "", "python", python_literals=True),
    trigger="<|tool_call_start|>",
    follows_text=True,
)
_KIMI = CallFormat(
    head="{name}:{index}<|tool_call_argument_begin|>",
    tail="<|tool_call_end|>",
    separator="<|tool_call_begin|>functions.",
    opening="<|tool_calls_section_begin|><|tool_call_begin|>functions.",
    closing="<|tool_calls_section_end|>",
    trigger="<|tool_calls_section_begin|>",
    follows_text=True,
)
_GRANITE = CallFormat(
    head='{name}", "arguments": ',
    tail="}",
    separator=', {"name": "',
    opening='<|tool_call|>[{"name": "',
    closing="]",
    trigger="<|tool_call|>",
    follows_text=True,
)
UNSHOWN = {
    mark: replace(known, shows_calls=False)
    for marks, known in (
        (("<|tool_call_start|>", "<|tool_list_start|>"), _LFM2),
        (("<|tool_calls_section_begin|>",), _KIMI),
        (("<|tool_call|>",), _GRANITE),
    )
    for mark in marks
}
"""For templates that list tools but write no call, by a mark in the template or the tokenizer."""

# gpt-oss's template writes one of these, and the model any of them.
HARMONY_HEADS = tuple(
    f"{recipient}{kind}json<|message|>"
    for recipient in (" to=functions.{name}<|channel|>commentary", "<|channel|>commentary to=functions.{name}")
    for kind in (" ", " <|constrain|>", "<|constrain|>")
)


def for_template(tool: Tool, parameters: Any) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description or "", "parameters": parameters}
    return {"type": "function", "function": function}
