"""The ways in which models spell a call, and which of them a chat template uses."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from strictserve.chat.tools.config import Tool

Render = Callable[[list[dict[str, Any]], list[dict[str, Any]]], str]
"""Messages and tools, as the chat template writes them. Empty if it refuses them."""


@dataclass(frozen=True)
class CallFormat:
    """Calls are `opening`, then `head`, the arguments and `tail` for each, with `separator` between, then `closing`."""

    head: str
    """With NAME for the tool's name."""
    tail: str = ""
    separator: str | None = None
    """None if the format has room for one call only."""
    opening: str = ""
    closing: str = ""
    trigger: str = ""
    """What calls start with, and free text does not."""
    follows_text: bool = False
    """Calls may come after free text, which then holds no `trigger` anywhere. `opening` starts with it."""
    custom_head: str = ""
    """What comes before a custom tool's text. That text may hold anything, so it runs to the end of the answer."""
    short_ids: bool = False
    """The template takes only ids of nine letters and digits."""

    def head_of(self, name: str, is_custom: bool = False) -> str:
        return (self.custom_head if is_custom else self.head).replace("NAME", name)


HERMES = CallFormat(
    head='\n{"name": "NAME", "arguments": ',
    tail="}\n</tool_call>",
    separator="\n<tool_call>",
    opening="<tool_call>",
    trigger="<tool_call>",
    follows_text=True,
    custom_head='\n{"name": "NAME"}\n',
)
LLAMA = CallFormat(head='{"name": "NAME", "parameters": ', tail="}", trigger='{"name":')
MISTRAL_LISTS = tuple(
    CallFormat(
        head='{"name": "NAME", "arguments": ',
        tail="}",
        separator=", ",
        opening=opening,
        closing="]",
        trigger="[TOOL_CALLS]",
        follows_text=True,
        short_ids=True,
    )
    for opening in ("[TOOL_CALLS] [", "[TOOL_CALLS][")
)
MISTRAL = CallFormat(
    head="NAME[ARGS]",
    separator="[TOOL_CALLS]",
    opening="[TOOL_CALLS]",
    trigger="[TOOL_CALLS]",
    follows_text=True,
    short_ids=True,
)
# What we teach a model that has no format of its own: the one most often seen in training text.
PLAIN = HERMES
# Where nothing but calls to one tool may come, their arguments are the whole answer, a line each.
BARE = CallFormat(head="", separator="\n")

_ID, _ARGUMENTS = "a1b2c3d4e", {"x": 1}
_PROBE = Tool("probe", "Tells a template's format", None)
_EXCHANGE: list[dict[str, Any]] = [
    {"role": "user", "content": "Hi"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": _ID, "type": "function", "function": {"name": _PROBE.name, "arguments": _ARGUMENTS}}],
    },
    {"role": "tool", "tool_call_id": _ID, "content": "1"},
]


def own_format(render: Render) -> CallFormat | None:
    """The format in which the template writes a call, if it is one of ours and the template shows tools too."""
    parameters = {"type": "object", "properties": {"x": {"type": "integer", "description": "Any"}}, "required": ["x"]}
    text = render(_EXCHANGE, [for_template(_PROBE, parameters)]).replace(f"[CALL_ID]{_ID}", "")
    if str(_PROBE.description) not in text:
        return None
    for known in (HERMES, *MISTRAL_LISTS, MISTRAL, LLAMA):
        if known.opening + known.head_of(_PROBE.name) + json.dumps(_ARGUMENTS) in text:
            return known
    return None


def for_template(tool: Tool, parameters: Any) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description or "", "parameters": parameters}
    return {"type": "function", "function": function}
