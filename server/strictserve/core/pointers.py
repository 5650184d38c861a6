"""The values in an answer, by JSON pointer."""

import re
from collections.abc import Iterator
from typing import Any

from jsonpointer import EndOfList, JsonPointer, JsonPointerException

_INDEX = re.compile(r"(?<=/)\d+(?=/|$)")


class Members(list[tuple[str, Any]]):
    """An object as it was written, in which a key may come twice."""


def child(pointer: str, key: str | int) -> str:
    return f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}"


def scalars(value: Any, pointer: str = "") -> Iterator[tuple[str, Any]]:
    """Each string, number, boolean and null, in the document's order."""
    if not isinstance(value, dict | list):
        yield pointer, value
        return
    members = value.items() if isinstance(value, dict) else value if isinstance(value, Members) else enumerate(value)
    for key, member in members:
        yield from scalars(member, child(pointer, key))


def stripped(value: Any) -> Any:
    """The value without the spaces around its strings."""
    if isinstance(value, dict):
        return {key: stripped(member) for key, member in value.items()}
    if isinstance(value, list):
        return [stripped(item) for item in value]
    return value.strip() if isinstance(value, str) else value


def value_at(document: Any, pointer: str, default: Any = None) -> Any:
    path = JsonPointer(pointer)
    for part in path.parts:
        if not isinstance(document, dict | list):  # The library would index a string.
            return default
        try:
            document = path.walk(document, part)
        except JsonPointerException:
            return default
    return default if isinstance(document, EndOfList) else document


def field_of(pointer: str) -> str:
    """The pointer with `*` for each index, which all the items of an array share."""
    return _INDEX.sub("*", pointer)


def is_within(pointer: str, outer: str) -> bool:
    return f"{pointer}/".startswith(f"{outer}/")
