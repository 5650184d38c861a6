"""Splits one answer's deltas into thinking, text and calls, lays their JSON out, and has each part checked."""

import codecs
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from os.path import commonprefix

from strictserve.chat.output_format import OutputFormat
from strictserve.chat.reasoning.thinking import ThinkingReader
from strictserve.chat.tools.reader import CallReader
from strictserve.core.generation import CallPiece, Delta, FreeEnding, Source, Span, TokenLogprob
from strictserve.core.scanning import split_at_mark
from strictserve.serving.json_layout import EmbeddedRewriter, JsonRewriter, Rewriter
from strictserve.serving.output_validator import OutputValidator
from strictserve_grammar.analysis import Outline


class OutputParser:
    def __init__(
        self,
        output_format: OutputFormat,
        ending: FreeEnding,
        validator: OutputValidator,
        spelling: Callable[[int], bytes],
        outline: Outline | None = None,
        sources: Sequence[Source] = (),
    ) -> None:
        """`outline` is that of the content, if it is a template or a tag with JSON in it."""
        self._format = output_format
        self._validator = validator
        self._spelling = spelling
        self._sources = sources
        self._spans: dict[str, Span] | None = None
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
        self._content: Rewriter | None = EmbeddedRewriter(outline) if outline else None
        if output_format.content and output_format.content.kind == "json_schema":
            self._content = JsonRewriter()
        self._arguments: JsonRewriter | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._changes: list[tuple[str, str]] = []  # In the text that was read last

    async def parse(self, delta: Delta) -> Delta:
        """The result may finish the answer before the engine has, at a stop string."""
        delta, is_all = replace(delta), delta.finish_reason is not None
        read = self._read_by_token(delta, is_all) if delta.logprobs else self._read(delta.text, is_all)
        delta.reasoning, delta.text, delta.calls, delta.logprobs = read.reasoning, read.text, read.calls, read.logprobs
        if self._thinking:
            for token in delta.tokens:
                self._token_ends.append(self._token_ends[-1] + len(self._spelling(token)))
            delta.answer_start = self._tokens_within(self._thinking.answer_offset)
            delta.usage = replace(delta.usage, reasoning_tokens=self._tokens_within(self._thinking.bytes_read))
        is_stopped = self._cut_at_stop(delta, is_all or bool(delta.calls))
        self._text.append(delta.text)
        for piece in delta.calls:
            await self._follow(piece)
        if delta.finish_reason == "stop" and not is_stopped:
            await self._finish(delta)
        return delta

    def _read(self, text: str, is_all: bool) -> Delta:
        read, self._changes = Delta(text), []
        if self._thinking:
            read.reasoning, read.text = self._thinking.read(text, is_all)
        if self._calls and (self._thinking is None or self._thinking.is_over):
            read.text, pieces = self._calls.read(read.text, is_all)
            read.calls = [each for each in map(self._laid_out, pieces) if each.text or each.is_first or each.is_last]
        if self._content:
            read.text = self._rewritten(self._content, read.text) + (self._content.finish() if is_all else "")
        return read

    def _read_by_token(self, delta: Delta, is_all: bool) -> Delta:
        """So that each row of logprobs can say what its token became."""
        if not (self._content or self._calls):
            return replace(self._read(delta.text, is_all), logprobs=delta.logprobs)
        parts, rest = [], delta.text
        for row in delta.logprobs:
            length = len(self._decoder.decode(self._spelling(row.token)))
            part, rest = self._read(rest[:length], False), rest[length:]
            parts.append(replace(part, logprobs=[self._as_in_reply(row)]))
        read = Delta.joined([*parts, self._read(rest, is_all)])
        # The SDKs take two pieces of one call in the first chunk for two calls.
        calls = (list(pieces) for _, pieces in groupby(read.calls, lambda piece: piece.call))
        read.calls = [replace(each[0], text="".join(p.text for p in each), is_last=each[-1].is_last) for each in calls]
        return read

    def _as_in_reply(self, row: TokenLogprob) -> TokenLogprob:
        text = self._spelling(row.token)
        for written, rewritten in self._changes:
            # What a reader held back from earlier tokens is at the start, and is never changed.
            same = len(commonprefix([written[:-1], rewritten]))  # noqa: RUF071
            text = rewritten[same:].encode().join(text.rsplit(written[same:].encode(), 1))
        return replace(row, text=text) if self._changes else row

    def _laid_out(self, piece: CallPiece) -> CallPiece:
        if piece.call.is_custom:
            return piece
        if piece.is_first or self._arguments is None:
            self._arguments = JsonRewriter()
        return replace(piece, text=self._rewritten(self._arguments, piece.text))

    def _rewritten(self, rewriter: Rewriter, written: str) -> str:
        rewritten = rewriter.rewrite(written)
        if rewritten != written:
            self._changes.append((written, rewritten))
        return rewritten

    def _tokens_within(self, offset: int) -> int:
        return bisect_right(self._token_ends, offset) - 1

    def _cut_at_stop(self, delta: Delta, is_all: bool) -> bool:
        delta.text, stop, self._may_start_stop = split_at_mark(self._may_start_stop + delta.text, self._stops, is_all)
        if stop:
            delta.text += stop if self._keeps_stop else ""
            delta.calls, delta.finish_reason, delta.closed_early = [], "stop", False
            delta.stop_string = stop
        return stop is not None

    async def _follow(self, piece: CallPiece) -> None:
        if piece.is_first:
            self._input = []
        self._input.append(piece.text)
        self._latest = piece
        if piece.is_last and (constraint := self._inputs[piece.call.name]):
            verdict = await self._validator.require_valid(constraint, "".join(self._input), self._sources)
            if verdict.spans is not None:
                call = f"/tool_calls/{piece.call.index}"
                self._spans = (self._spans or {}) | {call + pointer: span for pointer, span in verdict.spans.items()}

    async def _finish(self, delta: Delta) -> None:
        content = self._format.content
        if self._calls and (problem := self._calls.problem()):
            raise self._validator.failure("tools", problem)
        if self._latest:
            if self._latest.call.is_custom:  # Nothing but the end of the answer ends its text.
                delta.calls = [*delta.calls, CallPiece(self._latest.call, "", is_first=False, is_last=True)]
                await self._follow(delta.calls[-1])
            delta.finish_reason, delta.spans = "tool_calls", self._spans
        elif content:
            verdict = await self._validator.require_valid(content, "".join(self._text), self._sources)
            delta.slots, delta.spans = verdict.slots, verdict.spans
