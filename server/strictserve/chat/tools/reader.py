"""Splits an answer into its text and its calls as it grows. The grammar has fixed all that lies between them."""

import re
import uuid

from strictserve.chat.tools.calling import Calling
from strictserve.chat.tools.config import Tool
from strictserve.chat.tools.cursor import Cursor, Reading
from strictserve.chat.tools.formats import NAME
from strictserve.chat.tools.keyed_reader import KeyedReader
from strictserve.core.generation import Call, CallPiece
from strictserve.core.scanning import split_at_mark, split_before_ending

# A character that no tool's name holds, and that escaping leaves as it is.
_NAME_SLOT = "\x00"


class CallReader:
    def __init__(self, calling: Calling, text_is_free: bool) -> None:
        self.input_offsets: list[int] = []
        """For each call, the byte at which its arguments start in the text that was read."""
        self._length = 0
        self._calling = calling
        self._call_format = calling.call_format
        self._cursor = Cursor()
        self._tools = {tool.name: tool for tool in calling.tool_config.callable}
        self._head = self._head_pattern()
        self._text = ""
        self._pieces: list[CallPiece] = []
        self._calls: list[Call] = []
        self._expects_call = calling.tool_config.required
        self._is_between_calls = False
        self._reading = self._answer(text_is_free)

    def read(self, more: str, is_all: bool) -> tuple[str, list[CallPiece]]:
        self._cursor.unread += more
        self._length += len(more.encode())
        self._text, self._pieces, self._cursor.is_all = "", [], is_all
        next(self._reading, None)
        return self._text, self._pieces

    def problem(self) -> str | None:
        """What is wrong with the calls' outline, once the whole answer has been read."""
        if not self._calls:
            return "it lacks a call" if self._expects_call else None
        if len(self._calls) > 1 and not self._calling.tool_config.parallel:
            return "it has more than one call"
        is_closed = self._is_between_calls and self._cursor.unread in self._call_format.closings
        return None if is_closed or self._calls[-1].is_custom else "a call is malformed"

    def _answer(self, text_is_free: bool) -> Reading[None]:
        call_format = self._call_format
        before = self._opening if self._expects_call else (yield from self._text_before_calls(text_is_free))
        self._expects_call = True
        while True:
            head = yield from self._cursor.expect(before + self._head)
            self._is_between_calls = False
            yield from self._call(self._tool_in(head.groupdict()))
            self._is_between_calls = True
            if call_format.separator is None:
                return
            before = re.escape(call_format.separator)

    @property
    def _opening(self) -> str:
        return f"(?:{'|'.join(map(re.escape, self._call_format.leads))}){re.escape(self._call_format.opening)}"

    def _text_before_calls(self, is_free: bool) -> Reading[str]:
        """Gives the pattern that leads to the first call, and never returns if there is none."""
        call_format, cursor = self._call_format, self._cursor
        if is_free and call_format.follows_text:
            yield from self._free_text([call_format.trigger])
            return re.escape(call_format.opening)
        if start := (yield from cursor.peek(self._opening + self._head)):
            is_marked = call_format.follows_text and cursor.unread.lstrip().startswith(call_format.trigger)
            if not start.partial or is_marked:
                return self._opening
        yield from cursor.expect(re.escape(call_format.wrapping.opening))
        if is_free and call_format.after_wrapped_text:
            yield from self._free_text(list(call_format.text_ends))
            while cursor.unread == call_format.wrapping.closing[: len(cursor.unread)]:
                yield
            return re.escape(call_format.after_wrapped_text)
        while True:
            self._text, cursor.unread = split_before_ending(cursor.unread, call_format.wrapping.closing)
            yield

    def _free_text(self, ends: list[str]) -> Reading[None]:
        cursor = self._cursor
        while True:
            before, end, _ = split_at_mark(cursor.unread, ends, cursor.is_all)
            # Space that only leads up to a call is no text.
            self._text = before if cursor.is_all and not end else before.rstrip()
            cursor.take(len(before if end else self._text))
            if end:
                return
            yield

    def _call(self, tool: Tool) -> Reading[None]:
        call = Call(len(self._calls), f"call_{uuid.uuid4().hex[:24]}", tool.name, tool.is_custom)
        self._calls.append(call)
        self.input_offsets.append(self._length - len(self._cursor.unread.encode()))
        self._pieces.append(CallPiece(call, "", is_first=True, is_last=False))
        while tool.is_custom:
            self._emit(self._cursor.take())
            yield
        if syntax := self._call_format.keyed:
            yield from KeyedReader(self._cursor, syntax, self._calling.types[tool.name], self._emit).read()
        else:
            yield from self._json_object()
        self._emit("", is_last=True)
        tails = (self._call_format.tail, *self._call_format.other_tails)
        yield from self._cursor.expect("|".join(self._pattern(tail, tool.name) for tail in tails))

    def _json_object(self) -> Reading[None]:
        depth, in_string, is_escaped = 0, False, False
        while True:
            for length, character in enumerate(self._cursor.unread, 1):
                if is_escaped:
                    is_escaped = False
                elif character == '"':
                    in_string = not in_string
                elif in_string:
                    is_escaped = character == "\\"
                elif character in "{}" and not (depth := depth + (1 if character == "{" else -1)):
                    return self._emit(self._cursor.take(length))
            self._emit(self._cursor.take())
            yield

    def _emit(self, text: str, is_last: bool = False) -> None:
        """One reading gives one piece of each call."""
        call, is_first = self._calls[-1], False
        if self._pieces and self._pieces[-1].call is call:
            earlier = self._pieces.pop()
            text, is_first = earlier.text + text, earlier.is_first
        if text or is_first or is_last:
            self._pieces.append(CallPiece(call, text, is_first, is_last))

    def _pattern(self, pattern: str, name: str) -> str:
        pieces = enumerate(self._calling.pieces(pattern, name))
        return "".join(piece if index % 2 else re.escape(piece) for index, piece in pieces)

    def _head_pattern(self) -> str:
        """Matches the head of a call to any tool, with its name in a group."""
        names: dict[str, list[str]] = {}
        for tool in self._tools.values():
            for head in self._calling.heads(tool):
                names.setdefault(head, []).append(re.escape(tool.name))
        keyed, options = self._call_format.keyed, []
        for head, allowed in names.items():
            pattern = self._pattern(head, _NAME_SLOT).replace(_NAME_SLOT, f"(?P<name>{'|'.join(allowed)})")
            if head.endswith(NAME):  # One name may be the start of another.
                pattern += f"(?={'|'.join(map(re.escape, (keyed.first, keyed.empty) if keyed else '{'))})"
            options.append(pattern)
        return f"(?:{'|'.join(options)})"

    def _tool_in(self, groups: dict[str, str]) -> Tool:
        """A head with no name is that of the only tool."""
        return self._tools[groups["name"]] if groups else next(iter(self._tools.values()))
