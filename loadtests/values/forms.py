"""Generates values in the forms that people write, each with its meaning. It uses none of the server's code."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from random import Random
from typing import Any
from zoneinfo import ZoneInfo

from babel.dates import format_date
from pydantic import NaiveDatetime, TypeAdapter

Json = dict[str, Any]
Draw = Callable[[Random], tuple[str, Any]]
"""Gives a value's text, and what it means."""

LEFT_OUT = object()


@dataclass(frozen=True)
class Kind:
    key: str
    sentence: str
    schema: Json
    client_type: Any = Any
    """A value is right if Pydantic parses it as this type to what was meant."""

    def is_right(self, document: Any, meant: Any) -> bool:
        if not isinstance(document, dict):
            return False
        if self.key not in document:
            return meant is LEFT_OUT
        try:
            return bool(TypeAdapter(self.client_type).validate_python(document[self.key]) == meant)
        except ValueError:
            return False


def _string(format_name: str) -> Json:
    return {"type": "string", "format": format_name}


AMOUNT = Kind("total", "Total: {}", {"type": "number"}, Decimal)
DECIMAL = Kind("price", "Price: {}", TypeAdapter(Decimal).json_schema(), Decimal)
COUNT = Kind("count", "Count: {}", {"type": "integer"}, int)
DATE = Kind("date", "Date: {}", _string("date"), date)
CLOCK = Kind("time", "Time: {}", _string("time-local"), time)
SHORT_CLOCK = Kind("time", "Time: {}", {"type": "string", "pattern": r"^([01]\d|2[0-3]):[0-5]\d$"}, time)
MOMENT = Kind("start", "Start: {}", _string("date-time"), datetime)
LOCAL_MOMENT = Kind("start", "Start: {}", _string("date-time-local"), NaiveDatetime)
DURATION = Kind("took", "It took {}", _string("duration"), timedelta)
NULLABLE = Kind("email", "Email: {}", {"type": ["string", "null"]})
OPTIONAL = Kind("limit", "Limit: {}", {"type": "integer"})
TEXT = Kind("text", "{}", {"type": "string"})
AMOUNTS = Kind("prices", "Prices: {}", {"type": "array", "items": {"type": "number"}}, list[Decimal])


@dataclass(frozen=True)
class Form:
    name: str
    kind: Kind
    draw: Draw
    is_quoted: bool = True
    """Whether the earlier turns put the text between quotes."""
    has_one_reading: bool = True
    """With the request's `fields` taken into account."""
    fields: Json = field(default_factory=dict)


def _grouped(group: str, point: str, pattern: str = "{}", least: int = 1000, most: int = 999_999) -> Draw:
    def draw(dice: Random) -> tuple[str, Decimal]:
        amount = Decimal(dice.randint(100 * least, 100 * most)).scaleb(-2)
        return pattern.format(f"{amount:,.2f}".translate({ord(","): group, ord("."): point})), amount

    return draw


def _thousands(dice: Random) -> tuple[str, int]:
    count = dice.randint(1_000_000, 99_999_999)
    return f"{count:,}", count


def _lakhs(dice: Random) -> tuple[str, int]:
    lakhs, thousands, ones = dice.randint(1, 99), dice.randint(0, 99), dice.randint(0, 999)
    return f"₹{lakhs},{thousands:02},{ones:03}", lakhs * 100_000 + thousands * 1000 + ones


def _three_decimals(dice: Random) -> tuple[str, Decimal]:
    amount = Decimal(dice.randint(1001, 9999)).scaleb(-3)
    return str(amount).replace(".", ","), amount


def _scaled(*suffixes: tuple[str, int]) -> Draw:
    def draw(dice: Random) -> tuple[str, int]:
        (suffix, scale), tenths = dice.choice(suffixes), dice.randint(11, 99)
        return f"{tenths / 10:g}{suffix}", tenths * scale // 10

    return draw


def _fraction(dice: Random) -> tuple[str, Decimal]:
    below = dice.choice([2, 4, 8])
    above, whole = dice.randrange(1, below, 2), dice.choice([0, dice.randint(1, 9)])
    return f"{whole or ''} {above}/{below}".strip(), whole + Decimal(above) / below


def _bare_point(dice: Random) -> tuple[str, Decimal]:
    text = f".{dice.randint(1, 99):02}"
    return text, Decimal(text)


def _exponent(signs: str) -> Draw:
    def draw(dice: Random) -> tuple[str, Decimal]:
        text = f"{dice.randint(11, 99)}e{signs}{dice.randint(2, 9)}"
        return text, Decimal(text)

    return draw


def _long_integer(dice: Random) -> tuple[str, int]:
    number = dice.randrange(10**21, 10**24)
    return str(number), number


def _leading_zeros(dice: Random) -> tuple[str, int]:
    number = dice.randint(1, 99)
    return f"{number:04}", number


def _in_brackets(dice: Random) -> tuple[str, Decimal]:
    text, amount = _grouped(",", ".")(dice)
    return f"({text})", -amount


def _price_list(dice: Random) -> tuple[str, list[Decimal]]:
    prices = [_grouped("", ",", least=1, most=99)(dice) for _ in range(2)]
    return "[" + ", ".join(f'"{text}"' for text, _ in prices) + "]", [amount for _, amount in prices]


def _day(dice: Random, days: range = range(1, 29), years: range = range(1990, 2030)) -> date:
    return date(dice.choice(years), dice.randint(1, 12), dice.choice(days))


def _dated(pattern: str, locale: str = "en", **ranges: range) -> Draw:
    def draw(dice: Random) -> tuple[str, date]:
        day = _day(dice, **ranges)
        return format_date(day, pattern, locale), day

    return draw


def _ordinal_date(dice: Random) -> tuple[str, date]:
    day = _day(dice)
    ending = "th" if 4 <= day.day <= 20 else {1: "st", 2: "nd", 3: "rd"}.get(day.day % 10, "th")
    return f"{day.day}{ending} of {day:%B %Y}", day


def _clock(dice: Random) -> time:
    return time(dice.randrange(24), dice.randrange(0, 60, 5))


def _twelve_hours(clock: time, marks: tuple[str, str] = (" AM", " PM")) -> str:
    return f"{clock.hour % 12 or 12}:{clock:%M}{marks[clock.hour >= 12]}"


def _timed(write: Callable[[time], str]) -> Draw:
    def draw(dice: Random) -> tuple[str, time]:
        clock = _clock(dice)
        return write(clock), clock

    return draw


def _at(zone: str | None, write: Callable[[datetime], str]) -> Draw:
    def draw(dice: Random) -> tuple[str, datetime]:
        # The clocks change at night, when an hour is missing or comes twice.
        clock = time(dice.randint(6, 23), dice.choice([0, 15, 30, 45]))
        moment = datetime.combine(_day(dice, years=range(2015, 2026)), clock, ZoneInfo(zone) if zone else None)
        return write(moment), moment

    return draw


def _in_words(moment: datetime, zone: str = "") -> str:
    return f"{moment:%B} {moment.day}, {moment.year} {_twelve_hours(moment.time())} {zone}".strip()


def _lasting(pattern: str, **most: int) -> Draw:
    def draw(dice: Random) -> tuple[str, timedelta]:
        parts = {unit: dice.randint(2, limit) for unit, limit in most.items()}
        return pattern.format(**parts), timedelta(**parts)

    return draw


def _words(pattern: str) -> Draw:
    def draw(dice: Random) -> tuple[str, str]:
        text = pattern.format(*dice.sample(["red", "tea", "north", "lamp", "seven", "river", "coat", "salt"], 2))
        return text, text

    return draw


_LATE_DAYS, _EARLY_DAYS = range(13, 29), range(1, 13)
_GERMAN, _BERLIN = {"locale": "de-DE"}, {"timezone": "Europe/Berlin"}

FORMS = [
    Form("$1,234.50", AMOUNT, _grouped(",", ".", "${}")),
    Form("1,234.50 without quotes", AMOUNT, _grouped(",", "."), is_quoted=False),
    Form("1.234,50 €", AMOUNT, _grouped(".", ",", "{} €")),
    Form("1 234,50", AMOUNT, _grouped(" ", ",")),
    Form("CHF 1'234.50", AMOUNT, _grouped("'", ".", "CHF {}")),
    Form("12,50 without quotes", AMOUNT, _grouped("", ",", least=1, most=99), is_quoted=False),
    Form("₹1,23,456", AMOUNT, _lakhs),
    Form("(1,234.50)", AMOUNT, _in_brackets),
    Form("1,859", AMOUNT, _three_decimals, has_one_reading=False),
    Form("1,859 with a locale", AMOUNT, _three_decimals, fields=_GERMAN),
    Form("2.5 million", AMOUNT, _scaled((" million", 10**6), (" billion", 10**9))),
    Form("1 1/2", AMOUNT, _fraction),
    Form(".75", AMOUNT, _bare_point, is_quoted=False),
    Form("47e-6", AMOUNT, _exponent("-"), is_quoted=False),
    Form("a list of 12,50", AMOUNTS, _price_list, is_quoted=False),
    Form("$1,234.50 as a Decimal", DECIMAL, _grouped(",", ".", "${}")),
    Form("1,234,567", COUNT, _thousands, is_quoted=False),
    Form("5.5k", COUNT, _scaled(("k", 1000), ("K", 1000))),
    Form("52e6", COUNT, _exponent(""), is_quoted=False),
    Form("23 digits", COUNT, _long_integer, is_quoted=False),
    Form("0007", COUNT, _leading_zeros, is_quoted=False),
    Form("March 3, 2021", DATE, _dated("long", "en_US")),
    Form("3rd of March 2021", DATE, _ordinal_date),
    Form("03-Mar-2021", DATE, _dated("dd-MMM-y")),
    Form("3. März 2021", DATE, _dated("long", "de")),
    Form("3 mars 2021", DATE, _dated("long", "fr")),
    Form("3 de marzo de 2021", DATE, _dated("long", "es")),
    Form("2021年3月3日", DATE, _dated("long", "ja")),
    Form("23.03.2021", DATE, _dated("dd.MM.y", days=_LATE_DAYS)),
    Form("03/23/2021", DATE, _dated("MM/dd/y", days=_LATE_DAYS)),
    Form("04/03/2021", DATE, _dated("dd/MM/y", days=_EARLY_DAYS), has_one_reading=False),
    Form("04/03/2021 with a locale", DATE, _dated("dd/MM/y", days=_EARLY_DAYS), fields={"locale": "en-GB"}),
    Form("4 March 62", DATE, _dated("d MMMM yy", years=range(1940, 2020)), has_one_reading=False),
    Form("7:30 PM", CLOCK, _timed(_twelve_hours)),
    Form("19h30", CLOCK, _timed(lambda clock: f"{clock.hour}h{clock:%M}")),
    Form("7:30pm under a pattern", SHORT_CLOCK, _timed(partial(_twelve_hours, marks=("am", "pm")))),
    Form("3:00 PM ET", MOMENT, _at("America/New_York", partial(_in_words, zone="ET"))),
    Form("19:30 CEST", MOMENT, _at("Europe/Berlin", lambda moment: f"{moment:%d %b %Y %H:%M %Z}")),
    Form("7:30 PM with a time zone", MOMENT, _at("Europe/Berlin", _in_words), fields=_BERLIN),
    Form("7:30 PM with no zone", MOMENT, _at("Europe/Berlin", _in_words), has_one_reading=False),
    Form("a local date and time", LOCAL_MOMENT, _at(None, _in_words)),
    Form("90 minutes", DURATION, _lasting("{minutes} minutes", minutes=180)),
    Form("2h 30m", DURATION, _lasting("{hours}h {minutes}m", hours=12, minutes=59)),
    Form("3 days and 4 hours", DURATION, _lasting("{days} days and {hours} hours", days=20, hours=23)),
    Form("None", NULLABLE, lambda dice: ("None", None), is_quoted=False),
    Form("null for an optional key", OPTIONAL, lambda dice: ("null", LEFT_OUT), is_quoted=False),
    Form("a raw line break", TEXT, _words("{}\n{}")),
    Form("a raw quote", TEXT, _words('the "{}" {}')),
]


def right_record(dice: Random) -> tuple[str, Json]:
    """A text in people's forms, and its record in the schema's forms, from which nothing needs to be converted."""
    day, (price, amount) = _day(dice), dice.choice([_grouped("", ",", most=99, least=1), _grouped("", ".")])(dice)
    x, y = dice.randint(10, 99), dice.randint(100, 999)
    note = dice.choice(["None of them", "1/2 price", "at 7:30 PM", "room 007", "5k run", "null and void"])
    text = f"On {day}, {price} EUR was paid at ({x},{y}). Note: {note}"
    return text, {"date": day.isoformat(), "total": float(amount), "x": x, "note": note}


RIGHT_PROPERTIES = {"date": DATE.schema, "total": AMOUNT.schema, "x": COUNT.schema, "note": NULLABLE.schema}
