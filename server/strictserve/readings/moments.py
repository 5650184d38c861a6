"""Dates and times: `14 July 2019`, `03/04/2024`, `7:30 PM`, `3. März 2024 um 19 Uhr`.

Nothing comes from the server's clock, so `tomorrow` has no reading. A year, century, day or zone that the text leaves
out gives one reading for each that it could be, unless the request or the prompt settles it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import MAXYEAR, UTC, date, datetime, time, timezone
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import regex
from dateparser.data import language_order
from dateparser.date import DateDataParser

from strictserve.readings.context import LANGUAGES, Basis, Context, Readings, plain
from strictserve.readings.zones import Zones, choose_zones, seasonal_offsets, split_zone

_MAX_LENGTH = 120
_NUMERIC_DATE = regex.compile(
    r"(?<![\d:.]|\d[/-])(?:(\d{1,4})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{1,2})(?![\d:]|[./-]\d| ?[ap]m)"
    r"|^(\d{4})()(\d\d)(\d\d)(?!\d)|^(\d{1,2})(/)(\d{1,2})()(?![\d/]))",
    regex.IGNORECASE,
)
_YEAR = regex.compile(r"(?<![\d.,])(?:19|20)\d\d(?![.,]?\d)")
_ANY_YEAR = range(1900, 2100)
# A year of two digits is in the century that puts it this near to a year in the prompt.
_NEAR_YEARS = 10
# dateparser takes these for days of the month, or does not know them.
_WHOLE_HOUR = regex.compile(r"(?<![\d:.])(\d{1,2}) ?(?:h|uhr|uur|o'clock|heures?)\b(?! ?\d\d\b)", regex.IGNORECASE)
_TIME_OF_DAY = ((r"in the morning", "am"), (r"in the (?:afternoon|evening)", "pm"))
# dateparser fills in what a text leaves out from today's date. What the text states comes out alike on two days.
_TODAYS = (datetime(2000, 1, 10), datetime(2004, 3, 20))


class _Day(NamedTuple):
    """As far as the text states it. A year under 100 has no century."""

    year: int | None
    month: int
    day: int | None


def read_moment(text: str, context: Context) -> Iterator[Readings]:
    """The readings in each form that a schema may ask for. The forms that keep the most of the text come first."""
    if len(text := plain(text)) > _MAX_LENGTH:
        return
    text, named = split_zone(text)
    days, clock, basis = _parts(text, context)
    dates, date_basis = _dates(days, context)
    basis = max(basis, date_basis)
    if days and not dates:
        return
    if dates and clock is None:
        yield _readings([day.isoformat() for day in dates], basis)
        yield _readings([day.isoformat()[:7] for day in dates], Basis.TEXT if len(days) == 1 else basis)
        yield from _with_time(dates, time(), named, Basis.GUESS, context)  # A day stands for its start.
    elif clock is not None:
        yield from _with_time(dates, clock, named, basis, context)
        if dates:
            yield _readings([day.isoformat() for day in dates], basis)
            yield from _with_time(dates, clock, named, basis, context, start=len("2019-07-14T"))


def _with_time(
    dates: Sequence[date], clock: time, named: Zones, basis: Basis, context: Context, start: int = 0
) -> Iterator[Readings]:
    zones, zone_basis = choose_zones(named, context)
    if dates:
        moments = [datetime.combine(day, clock) for day in dates]
    else:  # Without a date, a zone's offset may be that of either season.
        moments, start = [datetime.combine(_TODAYS[0], clock)], len("2019-07-14T")
        zones = tuple(timezone(offset) for zone in zones for offset in seasonal_offsets(zone))
    # The hour at which summer time ends comes twice.
    zoned = [moment.replace(tzinfo=zone, fold=fold) for moment, zone, fold in product(moments, zones, (0, 1))]
    # In the last year that a date can have, UTC may already be in the next.
    for form in (zoned, [moment.astimezone(UTC) for moment in zoned if moment.year < MAXYEAR]):
        yield _readings([each.isoformat()[start:].replace("+00:00", "Z") for each in form], max(basis, zone_basis))
    basis = Basis.GUESS if named else basis  # These forms lose the zone.
    for separator in "T ":
        yield _readings([moment.isoformat(separator)[start:] for moment in moments], basis)
        to_the_minute = [moment.isoformat(separator, "minutes")[start:] for moment in moments]
        yield _readings(to_the_minute, Basis.GUESS if clock.second else basis)


def _readings(values: list[str], basis: Basis) -> Readings:
    values = list(dict.fromkeys(values))
    return Readings(values, basis if len(values) == 1 else Basis.GUESS)


def _parts(text: str, context: Context) -> tuple[list[_Day], time | None, Basis]:
    text = _WHOLE_HOUR.sub(r"\1:00", text)
    for phrase, half in _TIME_OF_DAY:
        text = regex.sub(phrase, half, text)
    language = context.locale.language if context.locale else "en"
    if not (match := _NUMERIC_DATE.search(text)):
        day, clock = _in_words(text, language)
        return [day] if day else [], clock, Basis.TEXT
    rest = regex.sub(r"^T(?=\d)", "", text[match.end() :])
    clock = None
    if regex.search(r"\d|noon|midnight", rest := f"{text[: match.start()]} {rest}".strip(" ,.-")):
        day, clock = _in_words(rest, language)
        if day or clock is None:  # Such as a second date
            return [], None, Basis.TEXT
    by_order, stated = _by_order(match), _order_of(context)
    if stated == "YMD" and match[1] and len(match[1]) == 2 and _exists(ymd := _Day(*map(int, match.group(1, 3, 4)))):
        return [ymd], clock, Basis.REQUEST
    if len(days := list(dict.fromkeys(by_order.values()))) < 2:
        return days, clock, Basis.TEXT
    if stated in by_order:
        return [by_order[stated]], clock, Basis.REQUEST
    usual = context.agreed(_orders)
    return [by_order[usual]] if usual else days, clock, Basis.GUESS


def _by_order(match: regex.Match[str]) -> dict[str, _Day]:
    first, _, second, third = (group for group in match.groups() if group is not None)
    if len(first) > 2:
        found = {"YMD": _Day(int(first), int(second), int(third))} if int(first) >= 1000 else {}
    elif len(third) == 1:
        found = {}
    else:
        year = int(third) if third else None
        found = {"DMY": _Day(year, int(second), int(first)), "MDY": _Day(year, int(first), int(second))}
    return {order: day for order, day in found.items() if _exists(day)}


def _exists(day: _Day) -> bool:
    with suppress(ValueError):
        return bool(date(day.year or 2000, day.month, 1 if day.day is None else day.day))
    return False


def _orders(text: str) -> Iterator[str]:
    """The order of each date in the text that can have only one."""
    for match in _NUMERIC_DATE.finditer(text):
        if len(found := _by_order(match)) == 1:
            yield from found.keys() - {"YMD"}


def _order_of(context: Context) -> str | None:
    if context.locale is None:
        return None
    return "".join(dict.fromkeys(regex.findall("[DMY]", context.locale.date_formats["short"].pattern.upper())))


def _in_words(text: str, language: str) -> tuple[_Day | None, time | None]:
    found = _parser(language, _TODAYS[0]).get_date_data(text)
    other = found.date_obj and _parser(language, _TODAYS[1]).get_date_data(text)
    if not (other and other.date_obj) or found.date_obj.tzinfo or found.period == "quarter":
        return None, None
    pairs = ((getattr(found.date_obj, part), getattr(other.date_obj, part)) for part in _Day._fields)
    year, month, day = (first if first == second else None for first, second in pairs)
    if year is not None and f"{year:04}" not in text:
        year %= 100
    if month is None and (year, day) != (None, None):
        return None, None
    return _Day(year, month, day) if month else None, found.date_obj.time() if found.period == "time" else None


@lru_cache(maxsize=64)
def _parser(language: str, today: datetime) -> DateDataParser:
    settings = {"RELATIVE_BASE": today, "RETURN_TIME_AS_PERIOD": True, "PARSERS": ["absolute-time"]}
    languages = list(dict.fromkeys((language, *LANGUAGES))) if language in language_order else list(LANGUAGES)
    return DateDataParser(languages=languages, use_given_order=True, try_previous_locales=False, settings=settings)


def _dates(days: list[_Day], context: Context) -> tuple[list[date], Basis]:
    dates = []
    for year, month, day in days:
        if year is None and day is None:
            continue
        for each in product(_years(year, context), [month], [day] if day else range(1, 32)):
            with suppress(ValueError):
                dates.append(date(*each))
    return dates, Basis.TEXT if all((day.year or 0) >= 100 for day in days) else Basis.GUESS


def _years(stated: int | None, context: Context) -> Sequence[int]:
    if stated is not None and stated >= 100:
        return [stated]
    seen = next(filter(None, (sorted(set(map(int, _YEAR.findall(text)))) for text in context.texts)), [])
    if stated is None:
        return seen or _ANY_YEAR
    years = [year for year in _ANY_YEAR if year % 100 == stated]
    return [year for year in years if any(abs(year - each) <= _NEAR_YEARS for each in seen)] or years
