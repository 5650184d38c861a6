"""`x-verbatim`, by searching the sources for each finished string."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import regex
from jsonschema import ValidationError

KEYWORD = "x-verbatim"

_ATTACHED = r"[\p{M}\p{Emoji_Modifier}\u200d]"
_SPACED = r"[[\p{L}\p{N}_]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー]]"
_INSIDE_WORD = regex.compile(rf"{_ATTACHED}|(?<=\u200d)|(?<={_SPACED}{_ATTACHED}*){_SPACED}", regex.VERSION1)


class Place(NamedTuple):
    source: int
    start: int
    end: int


class _Search(NamedTuple):
    sources: Sequence[str]
    places: dict[str, Place]


class _Located(str):
    """jsonschema does not tell a keyword where its instance stands."""

    pointer: str


_search = ContextVar[_Search | None]("search", default=None)


@contextmanager
def searching(sources: Sequence[str]) -> Iterator[dict[str, Place]]:
    """Validation inside it takes these sources, and fills the dictionary: each verbatim string's place, by pointer."""
    token = _search.set(search := _Search(sources, {}))
    try:
        yield search.places
    finally:
        _search.reset(token)


def find(value: str, sources: Sequence[str]) -> Place | None:
    """The first place at which it starts and ends at a word's edge."""
    for number, text in enumerate(sources if value and value == value.strip() else ()):
        start = -1
        while (start := text.find(value, start + 1)) >= 0:
            if _is_edge(text, start) and _is_edge(text, start + len(value)):
                return Place(number, start, start + len(value))
    return None


def check(validator: Any, wanted: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
    if wanted is True and isinstance(instance, str):
        search = _search.get() or _Search((), {})
        if not (place := find(instance, search.sources)):
            yield ValidationError("it is no part of a source", validator=KEYWORD)
        elif isinstance(instance, _Located):
            search.places[instance.pointer] = place


def located(value: Any, pointer: str = "") -> Any:
    """The value with each string knowing its pointer, if there are sources to search."""
    if not ((search := _search.get()) and search.sources):
        return value
    if isinstance(value, dict):
        steps = {name: name.replace("~", "~0").replace("/", "~1") for name in value}
        return {name: located(member, f"{pointer}/{steps[name]}") for name, member in value.items()}
    if isinstance(value, list):
        return [located(item, f"{pointer}/{index}") for index, item in enumerate(value)]
    if isinstance(value, str):
        value = _Located(value)
        value.pointer = pointer
    return value


def _is_edge(text: str, index: int) -> bool:
    if index in (0, len(text)) or text[index - 1].isspace() or text[index].isspace():
        return True
    return not _INSIDE_WORD.match(text, index)
