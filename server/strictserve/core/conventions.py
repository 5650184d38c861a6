"""A request's `locale` and `timezone`, which decide what a value means where its text has two readings or no zone."""

from dataclasses import dataclass
from functools import cache
from zoneinfo import available_timezones

from babel import Locale, UnknownLocaleError


@dataclass(frozen=True)
class Conventions:
    locale: str | None = None
    """A BCP 47 tag."""
    timezone: str | None = None
    """An IANA name."""


def parse_locale(tag: str) -> Locale:
    """Raises ValueError. It takes `de_DE` as well as `de-DE`, and passes over extensions such as `-u-nu-latn`."""
    name = tag.replace("_", "-").partition("-u-")[0].partition("-x-")[0]
    try:
        return Locale.parse(name, sep="-")
    except (ValueError, UnknownLocaleError):
        raise ValueError(f"{tag!r} is no known locale. Use a BCP 47 tag, such as de-DE") from None


def checked_locale(tag: str) -> str:
    parse_locale(tag)
    return tag


def checked_timezone(name: str) -> str:
    """The name in its proper case. Raises ValueError."""
    if (known := zone_names().get(name.casefold())) is None:
        raise ValueError(f"{name!r} is no known time zone. Use an IANA name, such as Europe/Berlin")
    return known


@cache
def zone_names() -> dict[str, str]:
    """The IANA names, by their lower case. `localtime` would be the server's own zone, so it is left out."""
    return {name.casefold(): name for name in sorted(available_timezones()) if name != "localtime"}
