"""What may decide between the readings of a text, and how sure the result then is."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, TypeVar

from babel import Locale

from strictserve.core.conventions import Conventions, parse_locale

Value = TypeVar("Value", bound=Hashable)

LANGUAGES = tuple(
    re.findall(r"\w+", "en de fr es it pt nl sv da nb fi pl cs ro hu el tr ru uk ar he hi id vi th ja ko zh")
)
"""Those whose words are read without a `locale`. Ruling out all of dateparser's 200 would take seconds."""

_PLAIN_MARKS = str.maketrans("−–—\u00a0\u202f\u2009’⁄٫٬：，．／", "---   '/.,:,./")


class Basis(IntEnum):
    """What settled a reading. A reading of several parts has the highest basis among them."""

    TEXT = 0
    REQUEST = 1
    """The request's `locale` or `timezone`."""
    GUESS = 2
    """The prompt, a custom, or the model."""


class Readings(NamedTuple):
    """What a text may mean, each in one form. Where there are several, it is for the model to choose."""

    values: Sequence[str] = ()
    basis: Basis = Basis.TEXT


@dataclass(frozen=True)
class Context:
    conventions: Conventions = field(default_factory=Conventions)
    texts: Sequence[str] = ()
    """Where to look for other dates and amounts. The input comes before the whole prompt, with its examples."""

    @cached_property
    def locale(self) -> Locale | None:
        return parse_locale(self.conventions.locale) if self.conventions.locale else None

    @property
    def languages(self) -> tuple[str, ...]:
        """In the order in which a word's meanings count."""
        return (str(self.locale), *LANGUAGES) if self.locale else LANGUAGES

    def agreed(self, find: Callable[[str], Iterable[Value]]) -> Value | None:
        """The one thing that `find` sees in the first text in which it sees any. None if that text is of two minds."""
        for text in self.texts:
            if found := set(find(text)):
                return found.pop() if len(found) == 1 else None
        return None


def plain(text: str) -> str:
    """The text with ASCII's digits, spaces and marks in place of their look-alikes, and with `½` as ` 1/2`."""

    def spelled(character: str) -> str:
        if unicodedata.decomposition(character).startswith("<fraction>"):
            return " " + unicodedata.normalize("NFKC", character)
        return str(unicodedata.decimal(character, character))

    return " ".join("".join(map(spelled, text)).translate(_PLAIN_MARKS).split())
