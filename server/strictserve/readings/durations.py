"""Durations: `90 minutes`, `1h30`, `2 Stunden 15 Minuten`, `half an hour`, `1:30:00`, `PT1.5H`."""

from collections import defaultdict
from fractions import Fraction
from functools import cache
from typing import Literal

import regex
from babel.units import format_unit

from strictserve.readings.amounts import read_amount
from strictserve.readings.context import Basis, Context, Readings, plain

Parts = dict[str, Fraction]

_DATE_UNITS = {"year": "Y", "month": "M", "day": "D"}
_TIME_UNITS = {"hour": "H", "minute": "M", "second": "S"}
# A month has no fixed number of days, so a fraction of one cannot be written.
_SMALLER = {"year": ("month", 12), "week": ("day", 7), "day": ("hour", 24), "hour": ("minute", 60)}
_SMALLER |= {"minute": ("second", 60)}
# CLDR lacks these, or gives `m` to months too.
_INFORMAL = {"m": "minute", "mins": "minute", "hrs": "hour", "secs": "second", "mo": "month", "mos": "month"}
_LENGTHS: tuple[Literal["long", "short", "narrow"], ...] = ("long", "short", "narrow")
_IN_WORDS = (
    (r"\b(?:half an?|a half) ", "0.5 "),
    (r"\b(?:a )?quarter of an ", "0.25 "),
    (r"\b(\w+) and a half (\p{L}+)$", r"\1 \2 0.5 \2"),
    (r"(\p{L}+) and a half$", r"\1 0.5 \1"),
    (r"(?<![\d.] ?)\ban? (?=\p{L})", "1 "),
)
_COUNT = r"\d+ \d+/\d+|\d+/\d+|\d*[.,]?\d+|\p{L}+(?:-\p{L}+)?(?= )"
_TERM = regex.compile(rf"(?P<count>{_COUNT})[ -]?(?P<unit>[\p{{L}}\p{{M}}]*)\.?,? ?(?:(?:and|und|et|y|e|en|och|и) )?")
_ISO = regex.compile(
    r"p(?:(?P<year>N)y)?(?:(?P<month>N)m)?(?:(?P<week>N)w)?(?:(?P<day>N)d)?"
    r"(?:t(?:(?P<hour>N)h)?(?:(?P<minute>N)m)?(?:(?P<second>N)s)?)?".replace("N", r"\d+(?:\.\d+)?")
)
_MAX_LENGTH = 100


def read_duration(text: str, context: Context) -> Readings:
    """Each reading in RFC 3339's form, in the text's own units as far as they are whole."""
    if len(text := plain(text).casefold()) > _MAX_LENGTH:
        return Readings()
    found, basis = _parts(text, context)
    values = [written for parts in found if parts and (written := _as_iso(parts))]
    return Readings(values, basis if len(values) == 1 else Basis.GUESS)


def _parts(text: str, context: Context) -> tuple[list[Parts], Basis]:
    if iso := _ISO.fullmatch(text):
        return [{unit: Fraction(count) for unit, count in iso.groupdict().items() if count}], Basis.TEXT
    if clock := regex.fullmatch(r"(\d+(?::[0-5]\d){1,2}) ?(\p{L}*)\.?", text):
        counts, units, named = clock[1].split(":"), list(_TIME_UNITS), _unit(clock[2], context)
        # `1:30` is hours and minutes, or minutes and seconds, unless a unit follows it.
        starts = [units[start:] for start in range(4 - len(counts)) if not clock[2] or units[start] == named]
        return [dict(zip(some, map(Fraction, counts), strict=False)) for some in starts], Basis.TEXT
    for phrase, figures in _IN_WORDS if "and a half" not in text else _IN_WORDS[2:]:
        text = regex.sub(phrase, figures, text)
    parts: Parts = defaultdict(Fraction)
    at, unit, basis = 0, None, Basis.GUESS if regex.fullmatch(r"[\d.]+ ?m", text) else Basis.TEXT
    while at < len(text):
        if not (term := _TERM.match(text, at)):
            return [], basis
        # The 30 of `1h30` is of the next smaller unit.
        unit = _unit(term["unit"], context) if term["unit"] else {"hour": "minute", "minute": "second"}.get(unit or "")
        count = read_amount(term["count"], context)
        if unit is None or len(count.values) != 1:
            return [], basis
        parts[unit] += Fraction(count.values[0]).limit_denominator(3600)
        at, basis = term.end(), max(basis, count.basis)
    return [parts], basis


def _unit(word: str, context: Context) -> str | None:
    return next(filter(None, (_unit_words(language).get(word) for language in context.languages)), None)


@cache
def _unit_words(language: str) -> dict[str, str]:
    words = dict(_INFORMAL) if language == "en" else {}
    for unit in (*_TIME_UNITS, "week", *_DATE_UNITS):
        for length in _LENGTHS:
            for count in (1, 2, 5, 11):  # Between them these have the plural forms of the languages that are read.
                name = format_unit(count, f"duration-{unit}", length, locale=language)
                words.setdefault(regex.sub(r"[\d\s.]", "", name).casefold(), unit)
    return words


def _as_iso(stated: Parts) -> str | None:
    parts = defaultdict(Fraction, stated)
    if stated.keys() == {"week"} and parts["week"].denominator == 1:
        return f"P{parts['week']}W"  # Weeks may only stand alone.
    for unit, (smaller, size) in _SMALLER.items():
        carried = parts[unit] if unit == "week" else parts[unit] % 1
        parts[unit] -= carried
        parts[smaller] += carried * size
    if any(count.denominator != 1 for count in parts.values()):
        return None

    def run(letters: dict[str, str]) -> str:
        """RFC 3339 lets no unit be skipped between two others."""
        used = [index for index, unit in enumerate(letters) if parts[unit]]
        return (
            "".join(f"{parts[unit]}{letters[unit]}" for unit in list(letters)[used[0] : used[-1] + 1]) if used else ""
        )

    days, hours = run(_DATE_UNITS), run(_TIME_UNITS)
    return f"P{days}T{hours}" if hours else f"P{days}" if days else "PT0S"
