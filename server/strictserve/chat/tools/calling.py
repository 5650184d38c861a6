"""The calls that an answer may hold, as a structural tag and as patterns for the reader."""

import json
import re
from dataclasses import asdict, dataclass
from functools import cached_property

from strictserve.chat.structural_tags import Format, any_text, held_to, one_of, optional, sequence, tag, text
from strictserve.chat.tools.arguments import argument_types, with_sorted_keys
from strictserve.chat.tools.config import Tool, ToolConfig
from strictserve.chat.tools.formats import ID, INDEX, NAME, CallFormat
from strictserve.core.constraints import Constraint

_MADE_UP = re.compile(f"({re.escape(INDEX)}|{re.escape(ID)})")


@dataclass(frozen=True)
class Calling:
    tool_config: ToolConfig
    call_format: CallFormat

    @property
    def may_repeat(self) -> bool:
        has_functions = not all(tool.is_custom for tool in self.tool_config.callable)
        return self.tool_config.parallel and self.call_format.separator is not None and has_functions

    @cached_property
    def types(self) -> dict[str, dict[str, list[str]]]:
        """Those of each function's arguments."""
        functions = (tool for tool in self.tool_config.callable if self.call_format.keyed)
        return {tool.name: argument_types(json.loads(tool.input.schema)) for tool in functions if tool.input}

    def heads(self, tool: Tool) -> list[str]:
        call_format = self.call_format
        return [call_format.custom_head] if tool.is_custom else [call_format.head, *call_format.other_heads]

    def pieces(self, pattern: str, name: str) -> list[str]:
        """Fixed text at the even indexes, and at the odd ones a regex for what the model makes up."""
        made_up = {
            INDEX: "[0-9]{1,4}",
            ID: "[a-zA-Z0-9]{9}" if self.call_format.ids == "short" else "[a-zA-Z0-9_-]{1,64}",
        }
        pieces = enumerate(_MADE_UP.split(pattern))
        return [made_up[piece] if index % 2 else piece.replace(NAME, name) for index, piece in pieces]

    def format(self, content: Constraint | None, not_starting_with: list[str]) -> Format:
        """Calls, or unless one is required, text in their place. Only free text may also come before them."""
        call_format = self.call_format
        trigger, wrapping = call_format.trigger, call_format.wrapping
        opening = sequence(one_of(*map(text, call_format.leads or [""])), text(call_format.opening))
        if self.tool_config.required:
            return sequence(opening, self._calls)
        if content:
            answer = sequence(text(wrapping.opening), held_to(content, fence=True), text(wrapping.closing))
            return one_of(answer, sequence(opening, self._calls))
        if wrapping:
            answer = sequence(text(wrapping.opening), any_text(excludes=list(call_format.text_ends)))
            if call_format.after_wrapped_text:
                opening = one_of(opening, sequence(answer, text(call_format.after_wrapped_text)))
            return one_of(sequence(answer, text(wrapping.closing)), sequence(opening, self._calls))
        if not call_format.follows_text:
            starts = [lead + start for lead in call_format.leads or [""] for start in self._starts()]
            return one_of(any_text(not_starting_with=starts + not_starting_with), sequence(opening, self._calls))
        return {
            "type": "triggered_tags",
            "triggers": [trigger],
            "tags": [tag(trigger, sequence(text(call_format.opening.removeprefix(trigger)), self._calls), "")],
            "stop_after_first": True,
            **({"excludes": not_starting_with} if not_starting_with else {}),
        }

    def _starts(self) -> list[str]:
        """What unmarked calls start with."""
        call_format, tools = self.call_format, self.tool_config.callable
        heads = [self.pieces(call_format.opening + head, tool.name)[0] for tool in tools for head in self.heads(tool)]
        return [call_format.trigger] if call_format.trigger else heads

    @property
    def _calls(self) -> Format:
        call_format, tools = self.call_format, self.tool_config.callable
        tails = [call_format.tail, *call_format.other_tails]
        functions = [
            sequence(self._any_of(self.heads(tool), tool), self._arguments(tool), self._any_of(tails, tool))
            for tool in tools
            if not tool.is_custom
        ]
        customs = [
            sequence(self._any_of(self.heads(tool), tool), held_to(tool.input)) for tool in tools if tool.is_custom
        ]
        if self.may_repeat:
            call = tag("", one_of(*functions), "")
            run = {"type": "tags_with_separator", "tags": [call], "separator": call_format.separator}
            last = optional(sequence(text(call_format.separator or ""), one_of(*customs))) if customs else text("")
            functions = [sequence({**run, "at_least_one": True}, last)]
        return sequence(one_of(*functions, *customs), one_of(*map(text, call_format.closings)))

    def _any_of(self, patterns: list[str], tool: Tool) -> Format:
        def spelled(pattern: str) -> Format:
            pieces = enumerate(self.pieces(pattern, tool.name))
            return sequence(
                *({"type": "regex", "pattern": piece} if index % 2 else text(piece) for index, piece in pieces)
            )

        return one_of(*map(spelled, patterns))

    def _arguments(self, tool: Tool) -> Format:
        held, call_format = held_to(tool.input), self.call_format
        if call_format.keyed:
            syntax = asdict(call_format.keyed) | {"sorts_keys": call_format.sorts_keys}
            return held | {"type": "keyed_arguments", "syntax": syntax, "types": self.types[tool.name]}
        return held | {"json_schema": with_sorted_keys(held["json_schema"])} if call_format.sorts_keys else held
