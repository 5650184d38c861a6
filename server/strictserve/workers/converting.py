"""What a conversion worker does: reads dates, times and amounts as people write them."""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Any, Literal

from strictserve_grammar import Compiler, Vocabulary

ValueType = Literal["date", "time", "date-time", "number"]
NO_YEAR = "YYYY"

# dateparser tries each in turn, and would take seconds to rule out all of its 200.
_LANGUAGES = re.findall(r"\w+", "en de fr es it pt nl sv da nb fi pl cs ro hu el tr ru uk ar he hi id vi th ja ko zh")
# It fills in what a text leaves out from today's date, so what a text states is what comes out alike on two days.
_TODAYS = (datetime(2000, 1, 10), datetime(2004, 3, 20))
# Between them they have every common use of the comma and the point.
_NUMBER_LOCALES = ("en", "de", "en_IN")


class ValueConverter:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.admits = Compiler(vocabulary, cache_bytes=0).admits
        self.readings = readings

    def __call__(self, step: str, *arguments: Any) -> Any:
        return getattr(self, step)(*arguments)


def readings(value_type: ValueType, text: str) -> list[str]:
    """Each way to read the text, in the type's own form, as far as the text goes. Nothing is filled in."""
    if value_type == "number":
        return _numbers(text)
    found = (_moment(value_type, text, order) for order in ("DMY", "MDY"))
    return list(dict.fromkeys(filter(None, found)))


def _numbers(text: str) -> list[str]:
    """The largest first: three digits after a separator are more often thousands than a fraction."""
    from babel.numbers import parse_decimal

    found: set[Decimal] = set()
    for locale in _NUMBER_LOCALES:
        with suppress(ValueError):
            found.add(parse_decimal(re.sub(r"[\s'’](?=\d{3}\b)", "", text), locale, strict=True))
    return [f"{number.normalize():f}" for number in sorted(found, reverse=True)]


def _moment(value_type: ValueType, text: str, order: str) -> str | None:
    found, other = (_date_parser(order, today).get_date_data(text) for today in _TODAYS)
    if found.date_obj is None or other.date_obj is None:
        return None
    parts = ("year", "month", "day")
    stated = {part for part in parts if getattr(found.date_obj, part) == getattr(other.date_obj, part)}
    date, time = found.date_obj.isoformat().split("T")
    if value_type == "time":
        return time if found.period == "time" else None
    if {"month", "day"} <= stated:
        date = date if "year" in stated else NO_YEAR + date[4:]
        return f"{date}T{time}" if value_type == "date-time" and found.period == "time" else date
    return date[:7] if "month" in stated and date[:4] in text else None


@cache
def _date_parser(order: str, today: datetime) -> Any:
    from dateparser.date import DateDataParser  # The front end imports this module for its names only.

    settings = {"DATE_ORDER": order, "RELATIVE_BASE": today, "RETURN_TIME_AS_PERIOD": True}
    return DateDataParser(languages=_LANGUAGES, settings=settings | {"PARSERS": ["absolute-time"]})
