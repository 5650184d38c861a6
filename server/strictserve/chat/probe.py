"""Renders sample turns with a chat template, to see in them how the model writes."""

import re
from collections.abc import Callable, Collection
from itertools import takewhile
from typing import Any

from strictserve.core.generation import Message

Render = Callable[[list[Message], dict[str, Any], list[Any] | None], str]
"""Messages under further options and with tools, as the chat template writes them. Empty if it refuses them."""

QUESTION, ANSWER, THOUGHT = "Samplequestion", "Sampleanswer", "Samplethought"
NAMES, IDS, KEYS = ("sample_one", "sample_two"), ("sampleid1", "sampleid2"), ("zulu", "alpha")
DESCRIPTION = "Sampledescription"
ASKED: Message = {"role": "user", "content": QUESTION}
THOUGHTS: Message = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), THOUGHT)

PARAMETERS = {
    "type": "object",
    "properties": {key: {"type": "string", "description": "Any"} for key in KEYS},
    "required": [KEYS[0]],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": DESCRIPTION, "parameters": PARAMETERS}}
    for name in NAMES
]
_MARK = r'<\|"\|>|<[^<>\n"={}]{1,60}>|\[/?[A-Z_ ]{3,30}\]'


def call(arguments: Any, index: int = 0) -> Message:
    return {"id": IDS[index], "type": "function", "function": {"name": NAMES[index], "arguments": arguments}}


class Probe:
    """`controls` is a regex for the tokenizer's control tokens, and `end_marks` are those that end a turn."""

    def __init__(self, render: Render, source: str, controls: str, end_marks: Collection[str]) -> None:
        self.render, self.source, self.end_marks = render, source, end_marks
        self.is_control = re.compile(controls).fullmatch
        self.mark = re.compile(f"{_MARK}|{controls}")
        self._atom = re.compile(rf"{self.mark.pattern}|\{{[a-z]+\}}|\w+|.", re.DOTALL)

    def prompt(self, tools: list[Any] | None = None, **options: Any) -> str:
        """What follows a question in a prompt."""
        return self.render([ASKED], options, tools).rpartition(QUESTION)[2]

    def turn(self, fields: Message, **options: Any) -> str:
        """What follows a question that an assistant's turn with these fields answers."""
        messages = [ASKED, {"role": "assistant", "content": "", **fields}]
        tools = TOOLS if "tool_calls" in fields else None
        _, found, turn = self.render(messages, options | {"add_generation_prompt": False}, tools).rpartition(QUESTION)
        if not found and "reasoning_content" not in fields:  # A few templates insist on it.
            return self.turn(fields | {"reasoning_content": ""}, **options)
        return turn if found else ""

    def shared_start(self, first: str, second: str) -> str:
        """It never ends inside a mark or a word."""
        return "".join(_shared(self._atoms(first), self._atoms(second)))

    def before_turn_end(self, text: str, turn_end: str) -> str:
        """Without the end token and all after it. `turn_end` stands in, where the tokenizer is another model's."""
        if ends := [place for mark in self.end_marks if (place := text.find(mark)) >= 0]:
            return text[: min(ends)]
        shared = "".join(_shared(self._atoms(text)[::-1], self._atoms(turn_end)[::-1])[::-1])
        return text.removesuffix(shared.lstrip())

    def _atoms(self, text: str) -> list[str]:
        return [match[0] for match in self._atom.finditer(text)]


def leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def _shared(first: list[str], second: list[str]) -> list[str]:
    return [pair[0] for pair in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))]
