"""Time zones as people name them: `ET`, `MESZ`, `UTC+2`, `Europe/Berlin`, `Pacific Time`, `in Berlin`."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo

import regex
from babel import Locale
from babel.core import get_global

from strictserve.core.conventions import zone_names
from strictserve.readings.context import LANGUAGES, Basis, Context, plain

Zones = tuple[tzinfo, ...]

_OFFSET = regex.compile(
    r"(?:\b(?:UTC|GMT) ?|(?<=\d:\d\d(?:\.\d+)? ?|[AaPp][Mm] ?)(?=\+|-\d\d:?\d\d(?!\d)))"
    r"(?P<sign>[+-])(?P<hours>1[0-4]|0?\d)(?::?(?P<minutes>00|30|45))?(?![\d:])|(?<=\d:\d\d(?:\.\d+)? ?)Z\b"
)
_WORD = regex.compile(r"\p{L}[\p{L}/_-]*")
_LONGEST_NAME = 4  # In words
# In a prompt, a name counts only where it is used of a time or a place.
_MENTION = regex.compile(
    r"(?<=\d:\d\d|\d ?[AaPp]\.?[Mm]\.?|\d Uhr) ?\(?(?:(?:in |à |en )?\p{Lu}[\w/+:-]*(?: \p{Lu}\w*){0,3}|\+[\d:]+)"
    r"|\b(?:in|à) \p{Lu}\w+(?: \p{Lu}\w+)?|\b(?:\p{Lu}\w+ ){1,2}[Tt]ime\b"
)
# CLDR gives these names to many zones, whose summer times differ. Babel does not say which one they stand for.
_LEADING_ZONES = {
    "America_Eastern": "America/New_York",
    "America_Central": "America/Chicago",
    "America_Mountain": "America/Denver",
    "America_Pacific": "America/Los_Angeles",
    "Atlantic": "America/Halifax",
    "Europe_Central": "Europe/Berlin",
    "Europe_Eastern": "Europe/Athens",
    "Europe_Western": "Europe/Lisbon",
    "Australia_Eastern": "Australia/Sydney",
}


def split_zone(text: str) -> tuple[str, Zones]:
    """The text without the zone that it names, and what that name may mean."""
    for start, end, zones in _named(text):
        before = regex.sub(r"(?:\b(?:in|à|en) |[(\[])$", "", text[:start])
        after = regex.sub(r"^(?:[ -](?:time|zeit)\b)?[)\]]?", "", text[end:], flags=regex.IGNORECASE)
        rest, more = split_zone(f"{before} {after}".strip(" ,"))  # As in `+02:00 (CEST)`
        return rest, zones if len(zones) == 1 else more or zones
    return text, ()


def choose_zones(named: Zones, context: Context) -> tuple[Zones, Basis]:
    """The zones that a time may be in. Where nothing speaks of one, these are all the offsets in use."""
    if len(named) == 1:
        return named, Basis.TEXT
    stated = context.conventions.timezone
    if named:
        territory = context.locale and context.locale.territory
        home = [stated] if stated else get_global("territory_zones").get(territory or "", ())
        offsets = {offset for name in home for offset in seasonal_offsets(ZoneInfo(name))}
        local = tuple(zone for zone in named if zone.utcoffset(None) in offsets)
        return (local, Basis.REQUEST) if len(local) == 1 else (named, Basis.GUESS)
    if stated:
        return (ZoneInfo(stated),), Basis.REQUEST
    return context.agreed(_mentioned) or _all_offsets(), Basis.GUESS


def seasonal_offsets(zone: tzinfo) -> list[timedelta]:
    """Those of its winter and its summer, under today's rules."""
    return sorted({moment.utcoffset() or timedelta() for moment in _seasons(zone)})


def _seasons(zone: tzinfo) -> list[datetime]:
    return [datetime(datetime.now(UTC).year, month, 15, tzinfo=zone) for month in (1, 7)]


def _mentioned(text: str) -> Iterator[Zones]:
    for mention in set(_MENTION.findall(text)):
        for _, _, zones in _named("0:00 " + plain(mention)):
            yield zones
            break


def _named(text: str) -> Iterator[tuple[int, int, Zones]]:
    """Each stretch that names a zone: an offset first, and then the longest names."""
    if match := _OFFSET.search(text):
        offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
        yield *match.span(), (timezone(-offset if match["sign"] == "-" else offset),)
    words = list(_WORD.finditer(text))
    for length in range(_LONGEST_NAME, 0, -1):
        for first, last in zip(words, words[length - 1 :], strict=False):
            name = text[first.start() : last.end()]
            # An abbreviation in lower case counts only at the end, since "et" and "est" are also French words.
            abbreviation = name.upper() if last.end() == len(text) else name
            if zones := _abbreviations().get(abbreviation) or _long_names().get(name.casefold()):
                yield first.start(), last.end(), zones


@cache
def _all_offsets() -> Zones:
    offsets = {offset for zone in _regional_zones() for offset in seasonal_offsets(zone)}
    return tuple(map(timezone, sorted(offsets, key=abs)))


@cache
def _regional_zones() -> list[ZoneInfo]:
    return [ZoneInfo(name) for name in zone_names().values() if "/" in name and not name.startswith("Etc/")]


@cache
def _abbreviations() -> dict[str, Zones]:
    offsets = defaultdict(set, UTC={timedelta()})
    for zone in _regional_zones():
        for moment in _seasons(zone):
            if (name := moment.tzname() or "").isalpha() and zone.key != "Asia/Manila":  # Its PST would hide the US's.
                offsets[name].add(moment.utcoffset() or timedelta())
    names: dict[str, Zones] = {name: tuple(map(timezone, sorted(each))) for name, each in offsets.items()}
    for language in LANGUAGES[:2]:  # English has ET and PT, and German has MEZ.
        names = dict(_cldr_names(language, "short")) | names
    del names["AT"]
    return names


@cache
def _long_names() -> dict[str, Zones]:
    names: dict[str, Zones] = {}
    for zone in _regional_zones():
        names[zone.key.casefold()] = names[zone.key.rpartition("/")[2].replace("_", " ").casefold()] = (zone,)
    for name, zones in _cldr_names("en", "long"):
        names[name.casefold()] = zones
        names.setdefault(name.casefold().removesuffix(" time"), zones)
    return names


def _cldr_names(language: str, width: str) -> Iterator[tuple[str, Zones]]:
    leading = {family: name for name, family in get_global("meta_zones").items()} | _LEADING_ZONES
    for family, names in Locale.parse(language).meta_zones.items():
        if leading.get(family, "").casefold() in zone_names():
            zone = ZoneInfo(leading[family])
            offsets = seasonal_offsets(zone)
            meanings = {"generic": zone, "standard": timezone(offsets[0]), "daylight": timezone(offsets[-1])}
            for variant, name in names.get(width, {}).items():
                if variant != "daylight" or len(offsets) > 1:
                    yield name, (meanings[variant],)
