"""Splits one answer's deltas into thinking, text and calls, and has each part checked as it ends."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace

from strictserve.chat.output_format import OutputFormat
from strictserve.chat.reasoning.thinking import ThinkingReader
from strictserve.chat.tools.reader import CallReader
from strictserve.core.generation import CallPiece, Delta, FreeEnding
from strictserve.core.scanning import split_at_mark
from strictserve.serving.output_validator import OutputValidator


class OutputParser:
    def __init__(
        self,
        output_format: OutputFormat,
        ending: FreeEnding,
        validator: OutputValidator,
        spelling: Callable[[int], bytes],
    ) -> None:
        self._format = output_format
        self._validator = validator
        self._spelling = spelling
        self._thinking = ThinkingReader(output_format.thinking) if output_format.thinking else None
        self._calls = (
            CallReader(output_format.calling, text_is_free=output_format.content is None)
            if output_format.calling
            else None
        )
        self._inputs = (
            {tool.name: tool.input for tool in output_format.calling.tool_config.callable}
            if output_format.calling
            else {}
        )
        # Stop strings end free text only: not thinking, and not what a constraint holds.
        is_free = output_format.content is None and output_format.has_parts
        self._stops = (is_free and ending.stop) or []
        self._keeps_stop = ending.include_stop_str_in_output
        self._may_start_stop = ""
        self._token_ends: list[int] = [0]
        self._text: list[str] = []
        self._input: list[str] = []
        self._latest: CallPiece | None = None

    async def parse(self, delta: Delta) -> Delta:
        """The result may finish the answer before the engine has, at a stop string."""
        delta, is_all = replace(delta), delta.finish_reason is not None
        if self._thinking:
            for token in delta.tokens:
                self._token_ends.append(self._token_ends[-1] + len(self._spelling(token)))
            delta.reasoning, delta.text = self._thinking.read(delta.text, is_all)
            delta.answer_start = self._tokens_within(self._thinking.answer_offset)
            delta.usage = replace(delta.usage, reasoning_tokens=self._tokens_within(self._thinking.bytes_read))
        if self._calls and (self._thinking is None or self._thinking.is_over):
            delta.text, delta.calls = self._calls.read(delta.text, is_all)
        is_stopped = self._cut_at_stop(delta, is_all or bool(delta.calls))
        self._text.append(delta.text)
        for piece in delta.calls:
            await self._follow(piece)
        if delta.finish_reason == "stop" and not is_stopped:
            await self._finish(delta)
        return delta

    def _tokens_within(self, offset: int) -> int:
        return bisect_right(self._token_ends, offset) - 1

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
            await self._validator.require_valid(constraint, "".join(self._input))

    async def _finish(self, delta: Delta) -> None:
        content = self._format.content
        if self._calls and (problem := self._calls.problem()):
            raise self._validator.failure("tools", problem)
        if self._latest:
            if self._latest.call.is_custom:  # Nothing but the end of the answer ends its text.
                delta.calls = [*delta.calls, CallPiece(self._latest.call, "", is_first=False, is_last=True)]
                await self._follow(delta.calls[-1])
            delta.finish_reason = "tool_calls"
        elif content:
            delta.slots = await self._validator.require_valid(content, "".join(self._text))
