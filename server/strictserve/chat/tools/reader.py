"""Splits an answer into its text and its calls as it grows. The grammar has fixed all that lies between them."""

import uuid
from collections.abc import Callable

from strictserve.chat.tools.calling import Calling
from strictserve.core.generation import Call, CallPiece
from strictserve.core.scanning import split_at_mark


class CallReader:
    def __init__(self, calling: Calling, text_is_free: bool) -> None:
        self._calling = calling
        self._spelling = calling.spelling
        self._unread = ""
        self._text = ""
        self._pieces: list[CallPiece] = []
        self._calls: list[Call] = []
        self._object = _ObjectEnd()
        self._is_first = False
        self._is_all = False
        # Each step reads what it can, and says whether it has handed over to another.
        self._step: Callable[[], bool] = self._text_or_calls
        if calling.tool_config.required:
            self._step = self._head
        elif text_is_free and self._spelling.follows_text:
            self._step = self._text_before_calls

    def read(self, more: str, is_all: bool) -> tuple[str, list[CallPiece]]:
        self._unread += more
        self._text, self._pieces, self._is_all = "", [], is_all
        while self._step():
            pass
        return self._text, self._pieces

    def problem(self) -> str | None:
        """What is wrong with the calls' outline, once the whole answer has been read."""
        if not self._calls:
            return "it lacks a call" if self._step == self._head else None
        if len(self._calls) > 1 and not self._calling.tool_config.parallel:
            return "it has more than one call"
        is_closed = self._step == self._head and self._unread == self._spelling.tail + self._spelling.closing
        return None if is_closed or self._calls[-1].is_custom else "a call is malformed"

    def _text_before_calls(self) -> bool:
        before, trigger, rest = split_at_mark(self._unread, [self._spelling.trigger], self._is_all)
        # Space that only leads up to a call is no text.
        self._text = before if self._is_all and not trigger else before.rstrip()
        if trigger is None:
            self._unread = self._unread[len(self._text) :]
            return False
        self._unread, self._step = trigger + rest, self._head
        return True

    def _text_or_calls(self) -> bool:
        heads = [self._spelling.opening + self._calling.head(tool) for tool in self._calling.tool_config.callable]
        if self._unread.startswith(tuple(heads)):
            self._step = self._head
        elif not any(head.startswith(self._unread) for head in heads):
            self._step = self._text_alone
        elif self._is_all:
            is_cut_call = self._spelling.opening and self._unread.startswith(self._spelling.trigger)
            self._step = self._head if is_cut_call else self._text_alone
        else:
            return False
        return True

    def _text_alone(self) -> bool:
        self._text, self._unread = self._unread, ""
        return False

    def _head(self) -> bool:
        spelling = self._spelling
        if self._calls and spelling.separator is None:
            return False
        joint = f"{spelling.tail}{spelling.separator}" if self._calls else spelling.opening
        for tool in self._calling.tool_config.callable:
            if self._unread.startswith(head := joint + self._calling.head(tool)):
                self._calls.append(Call(len(self._calls), f"call_{uuid.uuid4().hex[:24]}", tool.name, tool.is_custom))
                self._unread, self._step, self._is_first = self._unread[len(head) :], self._input, True
                return True
        return False

    def _input(self) -> bool:
        call = self._calls[-1]
        end = None if call.is_custom else self._object.find(self._unread)
        text = self._unread[:end]
        if text or self._is_first:
            self._pieces.append(CallPiece(call, text, self._is_first, is_last=end is not None))
        self._unread, self._is_first = self._unread[len(text) :], False
        if end is not None:
            self._step = self._head
        return end is not None


class _ObjectEnd:
    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False
        self._is_escaped = False

    def find(self, more: str) -> int | None:
        """Just past the brace that closes the JSON object which earlier calls began."""
        for place, character in enumerate(more):
            if self._is_escaped:
                self._is_escaped = False
            elif character == '"':
                self._in_string = not self._in_string
            elif self._in_string:
                self._is_escaped = character == "\\"
            elif character in "{}":
                self._depth += 1 if character == "{" else -1
                if not self._depth:
                    return place + 1
        return None
