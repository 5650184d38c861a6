"""What an answer is made of, and the one constraint that holds all of it."""

import json
from dataclasses import dataclass
from functools import cached_property

from strictserve.chat.reasoning.thinking import Thinking
from strictserve.chat.structural_tags import any_text, held_to
from strictserve.chat.tools.calling import Calling
from strictserve.chat.tools.formats import BARE
from strictserve.core.constraints import Constraint


@dataclass(frozen=True)
class Prefill:
    """The start of the content, which the caller wrote. The prompt ends with its tokens."""

    text: str
    tokens: tuple[int, ...]


@dataclass(frozen=True)
class OutputFormat:
    content: Constraint | None
    calling: Calling | None = None
    thinking: Thinking | None = None
    prefill: Prefill | None = None

    @property
    def has_parts(self) -> bool:
        return bool(self.calling or self.thinking)

    def stated_constraints(self) -> list[Constraint]:
        """The constraints that the caller wrote."""
        tools = self.calling.tool_config.callable if self.calling else ()
        return [part for part in (self.content, *(tool.input for tool in tools)) if part]

    @cached_property
    def constraint(self) -> Constraint | None:
        calling, content, thinking = self.calling, self.content, self.thinking
        if calling and calling.call_format is BARE and not calling.may_repeat:
            content, calling = calling.tool_config.callable[0].input, None
        holds_thinking = thinking and (content or thinking.needs_grammar or thinking.budget is not None)
        if not (calling or holds_thinking):
            return content

        not_starting_with = thinking.starts if thinking else []
        if calling:
            whole = calling.format(content, not_starting_with)
        else:
            whole = held_to(content, fence=True) if content else any_text(not_starting_with=not_starting_with)
        spec = {"type": "structural_tag", "format": thinking.before(whole) if thinking else whole}
        param = "tools" if calling else content.param if content else "thinking_token_budget"
        return Constraint(json.dumps(spec, ensure_ascii=False), param, kind="structural_tag")
