"""Which scalars a node takes as they are, and what else a scalar that it does not take can mean."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from strictserve.features.upstream.repair.values import folded, identity, read_number, spell
from strictserve_grammar.analysis import ANYTHING, Kind, Node, matches

_LITERALS = {"true": True, "false": False, "null": None}
_YEAR_FIRST = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:([ T])(?=\d\d:)|\Z)")


def takes(node: Node, value: Any, rejected: Collection[str] | None = None) -> bool:
    """Our masks are narrower than a pattern or a format. Given the strings that the validator rejects, all that lie
    between the two are taken too."""
    if value is None or isinstance(value, bool):
        return value in node.literals
    if isinstance(value, int | float):
        return bool(node.numbers and value in node.numbers)
    if not (isinstance(value, str) and node.strings and _is_encodable(value)):
        return False
    if node.strings.inner is ANYTHING or value in node.strings:
        return True
    return rejected is not None and value not in rejected and matches(node.strings.outer, value)


def as_written(node: Node, value: Any) -> Any:
    """Draft 4 holds that 5.0 is no integer, and so do many parsers."""
    if isinstance(value, float) and node.numbers and all(span.whole for span in node.numbers.spans):
        return int(value) if value.is_integer() else value
    return value


def readings(node: Node, value: Any) -> list[Any]:
    """The node's values that say the same in another type or letter case."""
    taken = [as_written(node, each) for each in _respelled(node, value) if takes(node, each)]
    return list({identity(each): each for each in taken}.values())


def _respelled(node: Node, value: Any) -> Iterator[Any]:
    listed = node.strings.inner.data if node.strings and node.strings.inner.kind is Kind.WORDS else ()
    if isinstance(value, str):
        text = value.strip()
        if (number := read_number(text)) is not None:
            yield number
        if text.lower() in _LITERALS:
            yield _LITERALS[text.lower()]
        same_letters = [word for word in listed if word.casefold() == text.casefold()]
        yield from same_letters or (word for word in listed if folded(word) == folded(text))
        # With the year first, a date has one reading.
        yield _YEAR_FIRST.sub(lambda date: f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}{'T' if date[4] else ''}", text)
        yield text
    elif value is None or isinstance(value, bool):
        yield from (word for word in listed if word.lower() == spell(value))
    elif isinstance(value, int | float):
        yield spell(value)


def _is_encodable(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)
