"""Cuts a long text into overlapping parts, at the ends of paragraphs and sentences where it can."""

import re
from collections.abc import Iterator
from typing import Any

from strictserve.core.constraints import VERBATIM

_CHARACTERS_A_TOKEN = 8
_MAX_OVERLAP_TOKENS = 256
# The best first.
_BREAKS = [re.compile(mark) for mark in (r"\n\s*\n", r"\n|[.!?][\"')”]*\s|[。！？]", r"\s", r"\W")]


def cut(text: str, tokenizer: Any, max_tokens: int) -> Iterator[tuple[int, int]]:
    """Each part's start and end. A part repeats between an eighth and a quarter of the one before, within a limit."""
    start, overlap = 0, min(max_tokens // 8, _MAX_OVERLAP_TOKENS)
    while True:
        window = text[start : start + (max_tokens + 1) * _CHARACTERS_A_TOKEN]
        encoded = tokenizer(window, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        offsets = [start + first for first, _ in encoded["offset_mapping"]]
        if len(offsets) <= max_tokens and start + len(window) == len(text):
            yield start, len(text)
            return
        # Where tokens are very long, the window ends the part.
        limit = offsets[max_tokens] if len(offsets) > max_tokens else start + len(window)
        reach = max(1, (limit - start) * overlap // max_tokens)
        end = _break_before(text, limit, reach)
        yield start, end
        start = max(start + 1, _break_before(text, end - reach, reach))


def with_nullable_verbatim(schema: Any) -> Any:
    """For a part in which nothing fits a value that the whole text may well have."""
    if isinstance(schema, list):
        return [with_nullable_verbatim(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get(VERBATIM) is True:
        return {"anyOf": [schema, {"type": "null"}]}
    return {name: with_nullable_verbatim(each) for name, each in schema.items()}


def _break_before(text: str, limit: int, reach: int) -> int:
    for mark in _BREAKS:
        if found := list(mark.finditer(text, max(0, limit - reach), limit)):
            return found[-1].end()
    return limit
