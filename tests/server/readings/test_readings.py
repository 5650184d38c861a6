"""Amounts, dates, times and durations as people write them."""

import re
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest
from babel.dates import format_date
from babel.numbers import format_currency
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from strictserve.core.conventions import Conventions, checked_locale, checked_timezone
from strictserve.readings.amounts import read_amount
from strictserve.readings.context import Basis, Context
from strictserve.readings.durations import read_duration
from strictserve.readings.moments import read_moment

DATE, CLOCK, ZONE = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d", r":\d\d(Z|[+-]\d\d:\d\d)"
DATE_TIME, TIME, LOCAL = f"{DATE}T{CLOCK}{ZONE}", CLOCK + ZONE, rf"{DATE}T{CLOCK}:\d\d"
LOCALES = ["en-US", "en-GB", "en-IN", "de-DE", "de-CH", "fr-FR", "es-ES", "it-IT", "pt-BR", "nl-NL", "pl-PL", "ja-JP"]


def context(locale=None, timezone=None, prompt=""):
    return Context(Conventions(locale, timezone), [prompt])


def moment(form, text, **known):
    forms = (each for each in read_moment(text, context(**known)) if re.fullmatch(form, "".join(each.values[:1])))
    return next(forms, ([], None))


def table(text):
    return [[cell.strip() for cell in row.split("=")] for row in re.split(r"\n|\|", text.strip())]


@pytest.mark.parametrize(
    ("text", "value"),
    table("""
        12,50 EUR = 12.5 | $1,250.00 = 1250 | 1.250,75 € = 1250.75 | 1\u202f250,5 = 1250.5 | CHF 1'250.50 = 1250.5
        ₹1,25,000 = 125000 | 0,750 = 0.75 | .75 = 0.75 | -.5 = -0.5 | 007 = 7 | +5 = 5 | 1_000 = 1000 | 5. = 5
        0 = 0
        1/2 = 0.5 | 1 1/2 cups = 1.5 | 1½ = 1.5 | ¾ = 0.75 | 1/3 = 0.3333333333333333 | -1/4 = -0.25
        5k = 5000 | $1.2M = 1200000 | £3m = 3000000 | 2 billion = 2000000000 | 2,5 Mio. Euro = 2500000
        4bn = 4000000000
        3 mil millones = 3000000000 | 5万円 = 50000 | 2 lakh = 200000 | 5 km = 5 | 5 m = 5 | 12 mi = 12 | 80 m² = 80
        (12.50) = -12.5 | −7 = -7 | -$5 = -5 | 12,50- = -12.5 | 12,- = 12 | Rs. 500 = 500 | Rs.500 = 500
        30 min = 30
        1,5e3 = 1500 | 1.5 x 10^-3 = 0.0015 | ١٢٣ = 123 | twenty-one = 21 | 3 miles = 3 | 5 bar = 5
        123456789012345678901234567890,5 = 123456789012345678901234567890.5
    """),
)
def test_an_amount_with_one_reading(text, value):
    assert read_amount(text, context()) == ([value], Basis.TEXT)


@pytest.mark.parametrize("text", ["1,2,3", "12-15", "10²", "1/0", "soon", "", "one or two", "1e99999", "2024-03-05"])
def test_an_amount_with_none(text):
    assert not read_amount(text, context()).values


@pytest.mark.parametrize(
    ("text", "known", "values", "basis"),
    [
        ("1,859", {}, ["1859", "1.859"], Basis.GUESS),
        ("1,859", {"locale": "de", "prompt": "$1,000,000"}, ["1.859"], Basis.REQUEST),
        ("1,859", {"locale": "en-US"}, ["1859"], Basis.REQUEST),
        ("1,859", {"prompt": '1,859 a litre, 40,5 litres. {"total": 12.5}'}, ["1.859"], Basis.GUESS),
        ("1,859", {"prompt": "1,859 with 12.50 tax, [1,2] and {1,64}"}, ["1859"], Basis.GUESS),
        ("1,859", {"prompt": "2,5 and 1,000,000"}, ["1859", "1.859"], Basis.GUESS),
        ("15%", {}, ["15", "0.15"], Basis.GUESS),
        ("5m", {}, ["5", "5000000"], Basis.GUESS),
        ("8/10", {}, ["0.8", "8"], Basis.GUESS),
        ("under 5", {}, ["5"], Basis.GUESS),
    ],
)
def test_an_amount_that_needs_a_choice(text, known, values, basis):
    assert read_amount(text, context(**known)) == (values, basis)


@pytest.mark.parametrize(
    ("text", "value"),
    table("""
        90 minutes = PT90M | 1h30 = PT1H30M | 1h 5s = PT1H0M5S | 1.5 hours = PT1H30M | 1 1/2 hrs = PT1H30M
        half an hour = PT30M | an hour and a half = PT1H30M | two and a half days = P2DT12H | 1:30:00 = PT1H30M
        2 Stunden und 15 Minuten = PT2H15M | 3 jours = P3D | 2 weeks = P2W | 1 week, 2 days = P9D | 6 months = P6M
        PT1.5H = PT1H30M | 1:30 h = PT1H30M | 0 min = PT0S | 2時間30分 = PT2H30M | ten minutes = PT10M
        1,5 Std. = PT1H30M
    """),
)
def test_a_duration_with_one_reading(text, value):
    assert read_duration(text, context()) == ([value], Basis.TEXT)
    TypeAdapter(timedelta).validate_python(value)


def test_a_duration_with_two_readings_or_none():
    assert read_duration("1:30", context()) == (["PT1H30M", "PT1M30S"], Basis.GUESS)
    for text in ("90", "2-3 hours", "5 apples", "a while", "1.5 months", "P", ""):
        assert not read_duration(text, context()).values, text


@pytest.mark.parametrize(
    ("form", "text", "value"),
    [
        *((DATE, *row) for row in table("""
            July 4th, 1776 = 1776-07-04 | 3 de marzo de 2021 = 2021-03-03 | 2019年7月4日 = 2019-07-04
            2019/07/04 = 2019-07-04 | 24.12.2019 = 2019-12-24 | 12/25/2023 = 2023-12-25 | 20240305 = 2024-03-05
            4 May 2020 3pm = 2020-05-04 | Tue, 5-Mar-2024 = 2024-03-05 | 05/05/2020 = 2020-05-05
        """)),
        *((CLOCK, *row) for row in table("07:30 PM = 19:30 | 12 am = 00:00 | 15h30 = 15:30 | 19 Uhr = 19:00")),
        *((DATE_TIME, *row) for row in table("""
            July 9, 2024 3:00 PM ET = 2024-07-09T15:00:00-04:00 | January 9, 2024 3 pm ET = 2024-01-09T15:00:00-05:00
            9 July 2024, 7:30 pm in Berlin = 2024-07-09T19:30:00+02:00
            1 March 2020 15:30 CET = 2020-03-01T15:30:00+01:00
            2024-07-09 15:00 UTC = 2024-07-09T15:00:00Z | 2024-07-09T15:00:00+0530 = 2024-07-09T15:00:00+05:30
            3 pm Pacific Time on July 9, 2024 = 2024-07-09T15:00:00-07:00 | 2024-07-09T15:00Z = 2024-07-09T15:00:00Z
            13.07.2024 um 19 Uhr MESZ = 2024-07-13T19:00:00+02:00
            9 July 2024 9:00 (UTC-3) = 2024-07-09T09:00:00-03:00
            Tue, 09 Jul 2024 15:00:00 -0400 (EDT) = 2024-07-09T15:00:00-04:00
            2024-07-09 9am New York time = 2024-07-09T09:00:00-04:00
            2024-07-09 9:00 Asia/Tokyo = 2024-07-09T09:00:00+09:00
        """)),
        (TIME, "3 pm PST", "15:00:00-08:00"),
        (LOCAL, "31 December 9999 11 pm", "9999-12-31T23:00:00"),
        (TIME, "9 July 2024 3 pm ET", "15:00:00-04:00"),
        (LOCAL, "le 1er mars 2024 à 19h30", "2024-03-01T19:30:00"),
    ],
)  # fmt: skip
def test_a_moment_with_one_reading(form, text, value):
    assert moment(form, text) == ([value], Basis.TEXT)


@pytest.mark.parametrize(
    ("form", "text"),
    [
        *((DATE, text) for text in ("31/02/2020", "Friday", "tomorrow", "May", "5", "Q3 2024", "1/2/2020 - 3/2/2020")),
        (DATE_TIME, "3:30 PM"),
        (TIME, "4 May 2020"),
    ],
)
def test_a_moment_with_none(form, text):
    assert not moment(form, text)[0]


@pytest.mark.parametrize(
    ("form", "text", "known", "values", "basis"),
    [
        (DATE, "03/04/2024", {}, ["2024-04-03", "2024-03-04"], Basis.GUESS),
        (DATE, "03/04/2024", {"prompt": "Sent 12/25/2023."}, ["2024-03-04"], Basis.GUESS),
        (DATE, "03/04/2024", {"prompt": "Sent 12/25/2023.", "locale": "en-GB"}, ["2024-04-03"], Basis.REQUEST),
        (DATE, "14 March 62", {"prompt": "Filed in 2024."}, ["1962-03-14", "2062-03-14"], Basis.GUESS),
        (DATE, "24.12.23", {"prompt": "Filed in 2024."}, ["2023-12-24"], Basis.GUESS),
        (DATE, "3 May", {"prompt": "Filed in 2024."}, ["2024-05-03"], Basis.GUESS),
        (DATE_TIME, "9 July 2024 7:30 pm", {"timezone": "Europe/Berlin"}, ["2024-07-09T19:30:00+02:00"], Basis.REQUEST),
        (DATE_TIME, "9 July 2024 7 pm", {"prompt": "At 7 pm in Berlin."}, ["2024-07-09T19:00:00+02:00"], Basis.GUESS),
        (DATE_TIME, "9 July 2024", {"timezone": "Asia/Tokyo"}, ["2024-07-09T00:00:00+09:00"], Basis.GUESS),
        (TIME, "9:00 IST", {"locale": "en-IN"}, ["09:00:00+05:30"], Basis.REQUEST),
        (TIME, "3 pm ET", {}, ["15:00:00-05:00", "15:00:00-04:00"], Basis.GUESS),
        (
            DATE_TIME,
            "27 October 2024 2:30 Berlin",
            {},
            ["2024-10-27T02:30:00+02:00", "2024-10-27T02:30:00+01:00"],
            Basis.GUESS,
        ),
    ],
)
def test_a_moment_that_needs_a_choice(form, text, known, values, basis):
    assert moment(form, text, **known) == (values, basis)


def test_the_server_supplies_no_zone_and_no_year():
    zones, basis = moment(DATE_TIME, "9 July 2024 7:30 pm")
    assert basis is Basis.GUESS and len({datetime.fromisoformat(each).utcoffset() for each in zones}) > 24
    assert {each[:4] for each in moment(DATE, "29 February")[0]} == {str(year) for year in range(1904, 2100, 4)}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    locale=st.sampled_from(LOCALES),
    cents=st.integers(-(10**9), 10**9),
    day=st.dates(date(1950, 1, 1), date(2049, 12, 31)),
    length=st.sampled_from(["medium", "long", "full"]),
)
def test_what_a_locale_writes_is_read_back(locale, cents, day, length):
    name, amount = locale.replace("-", "_"), Decimal(cents) / 100
    assert [*map(Decimal, read_amount(format_currency(amount, "EUR", locale=name), context(locale)).values)] == [amount]
    assert moment(DATE, format_date(day, length, name), locale=locale)[0] == [day.isoformat()]


def test_a_locale_and_a_zone_are_checked():
    assert (checked_locale("zh-Hant-TW"), checked_timezone("europe/berlin")) == ("zh-Hant-TW", "Europe/Berlin")
    for check, stated in ((checked_locale, "German"), (checked_locale, "../x"), (checked_timezone, "Berlin")):
        with pytest.raises(ValueError, match="is no known"):
            check(stated)
