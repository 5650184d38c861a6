"""Splits one answer's pieces into thinking, text and calls, and has each part checked as it ends."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate

from strictserve.chat.output_format import OutputFormat
from strictserve.chat.reasoning.thinking import ThinkingReader
from strictserve.chat.tools.reader import CallReader
from strictserve.core.generation import CallPiece, Delta, FreeEnding
from strictserve.core.scanning import split_at_mark
from strictserve.serving.output_validator import OutputValidator


class OutputParser:
    def __init__(
        self, shape: OutputFormat, ending: FreeEnding, check: OutputValidator, spelling: Callable[[int], bytes]
    ) -> None:
        self._shape = shape
        self._check = check
        self._spelling = spelling
        self._thinking = ThinkingReader(shape.thinking) if shape.thinking else None
        self._calls = CallReader(shape.calling, text_is_free=shape.content is None) if shape.calling else None
        self._inputs = {tool.name: tool.input for tool in shape.calling.tool_config.callable} if shape.calling else {}
        # Stop strings end free text only: not thinking, and not what a constraint holds.
        is_free = shape.content is None and (shape.calling or shape.thinking)
        self._stops = (is_free and ending.stop) or []
        self._keeps_stop = ending.include_stop_str_in_output
        self._may_start_stop = ""
        self._tokens: list[int] = []
        self._text: list[str] = []
        self._input: list[str] = []
        self._latest: CallPiece | None = None

    async def split(self, delta: Delta) -> Delta:
        """The result may finish the answer before the engine has, at a stop string."""
        delta, is_all = replace(delta), delta.finish_reason is not None
        if self._thinking:
            self._tokens += delta.tokens
            delta.reasoning, delta.text = self._thinking.read(delta.text, is_all)
        if self._calls and (self._thinking is None or self._thinking.is_over):
            delta.text, delta.calls = self._calls.read(delta.text, is_all)
        is_stopped = self._cut_at_stop(delta, is_all or bool(delta.calls))
        self._text.append(delta.text)
        for piece in delta.calls:
            await self._follow(piece)
        if delta.finish_reason == "stop" and not is_stopped:
            await self._finish(delta)
        if delta.finish_reason and self._thinking:
            ends = accumulate(len(self._spelling(token)) for token in self._tokens)
            delta.reasoning_tokens = sum(end <= self._thinking.bytes_read for end in ends)
        return delta

    def _cut_at_stop(self, delta: Delta, is_all: bool) -> bool:
        delta.text, stop, self._may_start_stop = split_at_mark(self._may_start_stop + delta.text, self._stops, is_all)
        if stop:
            delta.text += stop if self._keeps_stop else ""
            delta.calls, delta.finish_reason, delta.closed_early = [], "stop", False
        return stop is not None

    async def _follow(self, piece: CallPiece) -> None:
        if piece.is_first:
            self._input = []
        self._input.append(piece.text)
        self._latest = piece
        if piece.is_last and (constraint := self._inputs[piece.call.name]):
            await self._check.require_valid(constraint, "".join(self._input))

    async def _finish(self, delta: Delta) -> None:
        content = self._shape.content
        if self._calls and (fault := self._calls.fault()):
            raise self._check.failure("tools", fault)
        if self._latest:
            if self._latest.call.is_custom:  # Nothing but the end of the answer ends its text.
                delta.calls = [*delta.calls, CallPiece(self._latest.call, "", is_first=False, is_last=True)]
                await self._follow(delta.calls[-1])
            delta.finish_reason = "tool_calls"
        elif content:
            delta.slots = await self._check.require_valid(content, "".join(self._text))
