"""Finds a mark in text that arrives in pieces."""

from collections.abc import Sequence


def split_at_mark(text: str, marks: Sequence[str], is_all: bool) -> tuple[str, str | None, str]:
    """The text before the first mark, that mark, and the rest. With no mark, the rest is what may yet start one."""
    if found := [(start, mark) for mark in marks if (start := text.find(mark)) >= 0]:
        start, mark = min(found)
        return text[:start], mark, text[start + len(mark) :]
    earliest = len(text) if is_all else max(0, len(text) - max(map(len, marks), default=0))
    starts = (start for start in range(earliest, len(text)) if any(mark.startswith(text[start:]) for mark in marks))
    held = next(starts, len(text))
    return text[:held], None, text[held:]


def split_before_ending(text: str, ending: str) -> tuple[str, str]:
    """The text, and apart from it the end that may be `ending` or its start."""
    length = next(length for length in range(len(ending), -1, -1) if text.endswith(ending[:length]))
    return text[: len(text) - length], text[len(text) - length :]
