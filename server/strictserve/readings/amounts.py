"""Amounts: `1.250,00 €`, `.75`, `1 1/2`, `5k`, `2,5 Mio.`, `(12.50)`."""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cache

import regex
from babel import Locale
from babel.numbers import get_decimal_symbol, is_currency, parse_decimal
from text_to_num import text2num

from strictserve.readings.context import Basis, Context, Readings, plain

_MAX_LENGTH = 400
# Between them these have every common use of the comma and the point.
_LOCALES = (("en", "."), ("en_IN", "."), ("de", ","))
_NUMERAL = r"(?:\d{1,3}(?:[ '_]\d{3})+(?!\d)|\d+|(?<![\p{L}.])(?=[.,]\d))(?:[.,]\d+)*"
_AMOUNT = regex.compile(
    rf"(?P<before>\D*?)(?:(?P<whole>\d+)[ -](?=\d+/\d))?(?P<numeral>{_NUMERAL})"
    r"(?: ?/ ?(?P<denominator>[1-9]\d*)|(?:[eE]| ?[x×*] ?10(?:\^|\*\*))(?P<exponent>[+-]?\d{1,3}))?"
    r"(?P<after>(?![\p{No}^])\D*)"
)
# A list or a pattern's count, as in `[1,2]` and `{1,64}`, says nothing about how amounts are written.
_IN_PROSE = regex.compile(r"(?<![\d.,{\[(])\d+(?:[.,]\d+)+(?![\d}\]])")
_NEGATIVE = regex.compile(r"(?:^|[^\p{L}])-\W*$|^-|\p{Lu}{3}-$")
_ONLY_A_LABEL = regex.compile(r"[\p{Sc}(+#\-. ]*(?:\p{L}{1,3}(?!\p{L}))?[\p{Sc}(+#\-. ]*")
_SPELLED_LANGUAGES = {"en", "de", "fr", "es", "it", "pt", "nl", "da"}
_RATING_SCALES = ("5", "10", "100")
# CLDR lacks these.
_INFORMAL_SCALES = {"dozen": 12, "hundred": 100, "grand": 10**3, "mn": 10**6, "bn": 10**9, "tn": 10**12}
_INFORMAL_SCALES |= {"lakh": 10**5, "lakhs": 10**5, "crore": 10**7, "crores": 10**7, "cr": 10**7, "tsd": 10**3}


def read_amount(text: str, context: Context) -> Readings:
    """Each reading as a JSON number. The text holds one amount, and its currency or unit is left off."""
    if len(text := plain(text)) > _MAX_LENGTH:
        return Readings()
    if not (match := _AMOUNT.fullmatch(text)):
        return _in_words(text, context)
    before, after = match["before"].strip(), match["after"]
    numbers, basis = _numbers(match["numeral"], context)
    if denominator := match["denominator"]:
        ratios = [int(match["whole"] or 0) + number / int(denominator) for number in numbers]
        is_rating = denominator in _RATING_SCALES and not (match["whole"] or after) and numbers != [1]
        numbers = ratios + numbers * is_rating  # `8/10` may mean 8.
    # A minus at the end is a bookkeeper's, but `12,-` is a price with no cents.
    is_negative = _NEGATIVE.search(before) or after.strip() == "-" or (before[:1], after[-1:]) == ("(", ")")
    factor = (-1 if is_negative else 1) * Fraction(10) ** int(match["exponent"] or 0)
    scales = _scales(after, _names_currency(before + " " + after), context)
    values = list(dict.fromkeys(_as_json(number * factor * scale) for number in numbers for scale in scales))
    # Words such as "under" or "about" change the meaning in a way that no number can hold.
    is_plain = len(values) == 1 and _ONLY_A_LABEL.fullmatch(before) and after.strip() != "+"
    return Readings(values, basis if is_plain else Basis.GUESS)


def _in_words(text: str, context: Context) -> Readings:
    if regex.fullmatch(r"\p{L}+(?:[ -]\p{L}+)*", text):  # The library panics on a text with no word.
        # Without a locale only English counts, or "due" and "once" would be Italian and Spanish numbers.
        for language in _SPELLED_LANGUAGES & {"en", context.languages[0].partition("_")[0]}:
            with suppress(ValueError):
                return Readings([str(text2num(text, language))])
    return Readings()


def _numbers(numeral: str, context: Context) -> tuple[list[Fraction], Basis]:
    found = _by_decimal_mark(numeral)
    if len(set(found.values())) < 2:
        return list(found.values())[:1], Basis.TEXT
    if context.locale:
        return [found["," if get_decimal_symbol(context.locale) == "," else "."]], Basis.REQUEST
    # The examples' own JSON has decimal points in any language, so other uses of the same mark count first.
    mark = "," if "," in numeral else "."
    usual = context.agreed(lambda text: list(_decimal_marks(text, mark)) or _decimal_marks(text, ""))
    return [found[usual]] if usual else sorted(found.values(), reverse=True), Basis.GUESS


def _by_decimal_mark(numeral: str) -> dict[str, Fraction]:
    """What the numeral is if the point is the decimal mark, and if the comma is."""
    digits, found = regex.sub(r"[ '_]", "", numeral), {}
    digits = regex.sub(r"^0*(?=\d)|^(?=[.,])", lambda zeros: "0" * (digits[0] in ".,"), digits)
    with localcontext(prec=2 * _MAX_LENGTH):
        for locale, mark in _LOCALES:
            with suppress(ValueError):
                found[mark] = Fraction(parse_decimal(digits, locale, strict=True))
    return found


def _decimal_marks(text: str, holding: str) -> Iterator[str]:
    """The decimal mark of each amount in the text that holds this character and has one reading."""
    for numeral in set(_IN_PROSE.findall(text)):
        if holding in numeral and len(numeral) < 24 and len(found := _by_decimal_mark(numeral)) == 1:
            yield from found


def _names_currency(text: str) -> bool:
    return bool(regex.search(r"\p{Sc}", text)) or any(map(is_currency, regex.findall(r"\b[A-Z]{3}\b", text)))


def _scales(after: str, is_money: bool, context: Context) -> list[Fraction]:
    """What the word after the number may multiply it by."""
    rest = after.strip()
    if rest.startswith("%"):
        return [Fraction(1), Fraction(1, 100)]
    if letter := regex.match(r"[kmbt](?!\p{L})", rest, regex.IGNORECASE):
        # These are also kelvins, metres, bits and tonnes.
        scale = Fraction(_scale_words("en")[letter[0].lower()])
        if is_money or after[0] in "kKMB":
            return [scale]
        return [Fraction(1)] if regex.match(r" [mbt]|m[\p{No}/]", after) else [Fraction(1), scale]
    for language in context.languages:
        for word, factor in _scale_words(language).items():
            # Another language's abbreviation is more often a unit: "mi" is miles before it is Portuguese millions.
            counts = len(word) > 2 or not word.isascii() or language in ("en", str(context.locale))
            if counts and rest.casefold().startswith(word) and not regex.match(r"\p{Cased}", rest[len(word) :]):
                return [Fraction(factor)]
    return [Fraction(1)]


@cache
def _scale_words(language: str) -> dict[str, int]:
    """From CLDR's compact formats, such as `0 Millionen` for 1,000,000. The longest words come first."""
    words = dict(_INFORMAL_SCALES) if language == "en" else {}
    for by_plural in Locale.parse(language).compact_decimal_formats.values():
        for patterns in by_plural.values():
            for magnitude, pattern in patterns.items():
                if found := regex.fullmatch(r"(0+)\s?([^0;]+?)(?:'\.')?", pattern.pattern):
                    words.setdefault(plain(found[2]).casefold(), int(magnitude) // 10 ** (len(found[1]) - 1))
    return dict(sorted(words.items(), key=lambda entry: -len(entry[0])))


def _as_json(number: Fraction) -> str:
    """Exactly, or to a float's precision where the decimals never end."""
    with localcontext(prec=2 * _MAX_LENGTH) as exact:
        if Fraction(Decimal(number.numerator) / number.denominator) != number:
            exact.prec = 16
        return f"{(Decimal(number.numerator) / number.denominator).normalize():f}"
