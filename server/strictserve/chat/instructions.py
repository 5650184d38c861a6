"""The words with which a prompt shows a constraint or tools. Every token here is read on each uncached request."""

import json
import re
from collections.abc import Callable

from strictserve.chat.tools.calling import Calling
from strictserve.chat.tools.config import Tool
from strictserve.chat.tools.formats import BARE, PLAIN
from strictserve.core.constraint_sources import Kind
from strictserve.core.constraints import VERBATIM, Constraint

Quote = Callable[[str, str], str]
"""Makes a caller's text, given with its place in the request, fit for a prompt."""

_DEMANDS: dict[Kind, str] = {
    "json_schema": "JSON that follows this JSON Schema",
    "regex": "text that matches this regular expression",
    "choice": "exactly one of these texts",
    "grammar": "text that follows this grammar",
    "lark": "text that follows this grammar",
    "template": "the text of this template, with each {slot} filled in",
    "shell": "one shell command line that this policy allows",
}
# The masks see to it. Shown, it is a word that no model was trained on, and small ones answer worse for it.
_NOT_SHOWN = re.compile(f', "{VERBATIM}": true|"{VERBATIM}": true(, )?')


def for_constraint(constraint: Constraint, quote: Quote) -> str:
    """Nothing for a structural tag: it says where each part goes, and the caller's prompt says when."""
    if constraint.kind not in _DEMANDS:
        return ""
    text = f"Answer with {_demand(constraint, quote)}"
    if constraint.description:
        text += f"\nIts purpose: {quote(json.dumps(constraint.description, ensure_ascii=False), constraint.param)}"
    return text


def for_tools(calling: Calling, quote: Quote) -> str:
    """For a chat template that lists no tools."""
    tool_config = calling.tool_config
    if calling.call_format is BARE:
        (tool,) = tool_config.callable
        demand = _demand(tool.input, quote) if tool.input else "its input."
        each_call = ", on one line for each call," if calling.may_repeat else ""
        return f"Call the tool {_title(tool, quote)}\nAnswer{each_call} with {demand}"

    lines = ["You have these tools."]
    for tool in tool_config.tools:
        takes = "Input" if tool.is_custom else "Arguments"
        lines += ["", _title(tool, quote), f"{takes}: {_demand(tool.input, quote) if tool.input else 'any text'}"]
    if not all(tool.is_custom for tool in tool_config.tools):
        lines += ["", "To call a tool, write:", calling.call_format.written([("NAME", "{...}")])]
    if any(tool.is_custom for tool in tool_config.tools):
        example = f"{PLAIN.opening}{PLAIN.head_of('NAME', is_custom=True)}INPUT"
        lines += ["", "To call a tool that takes an input, end your answer with:", example]
    return "\n".join(lines)


def _title(tool: Tool, quote: Quote) -> str:
    return quote(f"{tool.name}: {tool.description}" if tool.description else tool.name, "tools")


def _demand(constraint: Constraint, quote: Quote) -> str:
    is_text = constraint.schema.startswith('"')
    source = json.loads(constraint.schema) if is_text else _NOT_SHOWN.sub("", constraint.schema)
    return f"{_DEMANDS[constraint.kind]}:\n{quote(source, constraint.param)}"
