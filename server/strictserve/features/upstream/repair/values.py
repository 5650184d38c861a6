"""An original's values: JSON's own, and those that a damaged original adds."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any, Self

NUMERAL = re.compile(r"-?(?:0|[1-9][0-9]{0,999})(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class Numeral(float):
    """A decimal that keeps its digits, of which a float may hold too few."""

    text: str

    def __new__(cls, text: str | float) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number


@dataclass(frozen=True)
class Unreadable:
    text: str


@dataclass(frozen=True)
class Cut:
    """A string at which the original breaks off."""

    start: str


@dataclass(frozen=True)
class Either:
    """The original says several things for one place, as under a repeated key."""

    values: tuple[Any, ...]


def read_number(text: str) -> int | Numeral | None:
    if not (match := NUMERAL.fullmatch(text)):
        return None
    if not match.lastindex:
        return int(text)
    return Numeral(text) if math.isfinite(float(text)) else None


def spell(value: Any) -> str:
    """As `json.dumps` lays it out. What is damaged stays so, and is then no JSON."""
    match value:
        case dict():
            return "{" + ", ".join(f"{spell(name)}: {spell(item)}" for name, item in value.items()) + "}"
        case list():
            return "[" + ", ".join(map(spell, value)) + "]"
        case Numeral():
            return value.text
        case Unreadable():
            return value.text
        case Cut():
            return spell(value.start)[:-1]
        case Either():
            return " or ".join(map(spell, value.values))
    return json.dumps(value, ensure_ascii=False)


def readable(value: Any) -> Any:
    """With null for what is damaged, and the last of what is repeated."""
    match value:
        case dict():
            return {name: readable(item) for name, item in value.items()}
        case list():
            return [readable(item) for item in value]
        case Either():
            return readable(value.values[-1])
    return None if isinstance(value, Unreadable | Cut) else value


def identity(value: Any) -> Any:
    """Equal for values that JSON holds equal: 1 and 1.0, but not 1 and true."""
    if isinstance(value, dict):
        return frozenset((name, identity(item)) for name, item in value.items())
    if isinstance(value, list):
        return ("array", *map(identity, value))
    return (isinstance(value, bool), value)


def folded(name: str) -> str:
    """What is left of a name without its letter case and the marks between its words."""
    return re.sub(r"(?<=\w)[-_ ](?=[^\W\d])", "", name.strip()).casefold()
