"""Reads what a model wrote for one value as each type that its place allows."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from strictserve.core.value_types import Expected, folded
from strictserve.readings.amounts import read_amount
from strictserve.readings.context import Basis, Context, Readings
from strictserve.readings.durations import read_duration
from strictserve.readings.moments import read_moment

_BOOLEANS = {"true": "true", "yes": "true", "false": "false", "no": "false"}


class Form(NamedTuple):
    """A text's readings as one type, in one form."""

    kind: Literal["string", "bare"]
    readings: Readings


def read_value(text: str, expected: Expected, context: Context) -> list[Form]:
    """The likeliest first. A place's pattern or bounds decide which of them it takes."""
    return [form for form in _forms(text.strip(), expected, context) if form.readings.values]


def _forms(text: str, expected: Expected, context: Context) -> Iterator[Form]:
    kinds = expected.kinds
    if "boolean" in kinds and text.casefold() in _BOOLEANS:
        yield Form("bare", Readings([_BOOLEANS[text.casefold()]]))
    if "listed" in kinds:
        words = [word for word in dict.fromkeys(expected.words) if folded(word) == folded(text)]
        yield Form("string", Readings(words, Basis.TEXT if len(words) == 1 else Basis.GUESS))
    # Where any string may stand, `12 apples` is one, and not the number 12.
    if "number" in kinds and not ("free" in kinds and any(map(str.isalpha, text))):
        yield Form("bare", read_amount(text, context))
    if kinds & {"patterned", "listed"}:
        yield from (Form("string", readings) for readings in read_moment(text, context))
        yield Form("string", read_duration(text, context))
        yield Form("string", read_amount(text, context))  # As under Pydantic's pattern for a Decimal
        for same in dict.fromkeys((text, text.upper(), text.lower())):
            yield Form("string", Readings([same]))
