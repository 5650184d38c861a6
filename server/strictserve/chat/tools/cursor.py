"""Text that arrives in pieces, for readers that are written as generators: each yields when it needs more."""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

import regex

from strictserve.core.scanning import split_at_mark

Result = TypeVar("Result")
Reading = Generator[None, None, Result]


class Cursor:
    def __init__(self) -> None:
        self.unread = ""
        self.is_all = False

    def take(self, length: int | None = None) -> str:
        taken = self.unread[:length]
        self.unread = self.unread[len(taken) :]
        return taken

    def peek(self, pattern: str) -> Reading[regex.Match[str] | None]:
        """Waits until it is known whether the text starts so. At the end of the text, the match may be partial."""
        while (match := regex.match(pattern, self.unread, partial=True)) and match.partial and not self.is_all:
            yield
        return match

    def expect(self, pattern: str) -> Reading[regex.Match[str]]:
        """Reading goes no further if the text is otherwise."""
        match = yield from self.peek(pattern)
        while match is None or match.partial:
            yield
        self.take(match.end())
        return match

    def until(self, marks: Sequence[str], emit: Callable[[str], None]) -> Reading[None]:
        """Stops before the first of the marks."""
        while True:
            before, mark, _ = split_at_mark(self.unread, marks, is_all=False)
            emit(self.take(len(before)))
            if mark:
                return
            yield
