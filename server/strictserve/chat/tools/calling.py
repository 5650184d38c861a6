"""The calls that an answer may hold, as a structural tag."""

from dataclasses import dataclass

from strictserve.chat.structural_tags import Format, any_text, held_to, one_of, optional, sequence, tag, text
from strictserve.chat.tools.config import Tool, ToolConfig
from strictserve.chat.tools.formats import CallFormat
from strictserve.core.constraints import Constraint


@dataclass(frozen=True)
class Calling:
    tool_config: ToolConfig
    spelling: CallFormat

    @property
    def may_repeat(self) -> bool:
        has_functions = not all(tool.is_custom for tool in self.tool_config.callable)
        return self.tool_config.parallel and self.spelling.separator is not None and has_functions

    def head(self, tool: Tool) -> str:
        return self.spelling.head_of(tool.name, tool.is_custom)

    def format(self, content: Constraint | None, not_starting_with: list[str]) -> Format:
        """Calls, or unless one is required, text in their place. Only free text may also come before them."""
        trigger, opening = self.spelling.trigger, self.spelling.opening
        if self.tool_config.required:
            return self._calls(opening)
        if content:
            return one_of(held_to(content, fence=True), self._calls(opening))
        if not self.spelling.follows_text:
            return one_of(any_text(not_starting_with=[trigger, *not_starting_with]), self._calls(opening))
        return {
            "type": "triggered_tags",
            "triggers": [trigger],
            "tags": [tag(trigger, self._calls(opening.removeprefix(trigger)), "")],
            "stop_after_first": True,
            **({"excludes": not_starting_with} if not_starting_with else {}),
        }

    def _calls(self, opening: str) -> Format:
        spelling, tools = self.spelling, self.tool_config.callable
        functions = [tag(self.head(tool), held_to(tool.input), spelling.tail) for tool in tools if not tool.is_custom]
        customs = [sequence(text(self.head(tool)), held_to(tool.input)) for tool in tools if tool.is_custom]
        if self.may_repeat:
            run = {"type": "tags_with_separator", "tags": functions, "separator": spelling.separator}
            last = optional(sequence(text(spelling.separator or ""), one_of(*customs))) if customs else text("")
            functions = [sequence({**run, "at_least_one": True}, last)]
        return sequence(text(opening), one_of(*functions, *customs), text(spelling.closing))
