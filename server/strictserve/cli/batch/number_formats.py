"""Writes a workbook's number as its sheet shows it, such as `007` or `€1,234.50`, but never rounds it."""

import operator
import re
from decimal import Decimal

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|General|[eE][-+]|.', re.IGNORECASE | re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?\d+(?:\.\d+)?)\]")
_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "<>": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_DIGIT_PLACES = ("0", "#", "?")
_ZIP_PLUS_FOUR = ("00000-0000", r"00000\-0000")


def format_number(value: int | float, code: str) -> str:
    """`code` is the cell's number format. Under one for fractions or exponents, the number is written plainly."""
    # Beyond 15 digits, a fraction has only the noise of binary arithmetic. A whole number may be an id.
    number = Decimal(repr(value)) if value % 1 == 0 else Decimal(f"{value:.15g}")
    plain = f"{number.normalize():f}" if value % 1 == 0 and abs(value) < 1e21 else f"{value:.15g}"
    if code == "General" or not number.is_finite():
        return plain
    if code in _ZIP_PLUS_FOUR and 0 <= value < 100_000:
        code = "00000"  # The code has no extension. Excel would put its digits in the extension's place.
    tokens, sign = _section(code, value)
    if "General" in tokens:
        return sign + "".join(plain.lstrip("-") if each == "General" else _literal(each) for each in tokens).strip()
    places = [index for index, token in enumerate(tokens) if token in _DIGIT_PLACES]
    if not places or any(token.upper() in ("/", "E+", "E-") for token in tokens):
        return plain
    if tokens[places[-1] + 1 : places[-1] + 2] == [","]:  # The sheet shows thousands or millions, rounded.
        return plain
    return sign + _fill(tokens, abs(number).scaleb(2 * tokens.count("%")), places[-1] + 1).strip()


def _section(code: str, value: float) -> tuple[list[str], str]:
    """The tokens of the format's section for this value, and the sign that the section leaves unsaid."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    sign = "-" * (value < 0)
    conditions = [next(filter(None, map(_CONDITION.fullmatch, section)), None) for section in sections]
    if any(conditions):
        for section, condition in zip(sections, conditions, strict=True):
            if not condition or _COMPARISONS[condition[1]](value, float(condition[2])):
                return section, sign
        return [], sign
    if value < 0 and len(sections) > 1:
        # A section may mark a negative number by its colour alone, which text cannot show.
        return sections[1], "" if {"-", "−", "("} & set("".join(map(_literal, sections[1]))) else sign
    has_own_zero = value == 0 and len(sections) > 2 and "0" in sections[2]
    return sections[2 if has_own_zero else 0], sign


def _fill(tokens: list[str], number: Decimal, end: int) -> str:
    """`end` is the index after the last place for a digit."""
    whole, _, fraction = f"{number.normalize():f}".partition(".")
    point = tokens.index(".") if "." in tokens[:end] else end
    fraction = fraction.ljust(tokens[point:end].count("0"), "0")
    start = min(point, next(index for index, token in enumerate(tokens) if token in _DIGIT_PLACES))
    pattern = tokens[start:point]
    digits = whole.zfill(pattern.count("0"))
    if "," in pattern or not pattern:
        shown = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", digits) if pattern else digits
    else:
        # Text may stand between the digits, as in a telephone number. The first place takes all that are left.
        shown = ""
        for token in reversed(pattern[1:]):
            if token in _DIGIT_PLACES:
                digits, shown = digits[:-1], digits[-1:] + shown
            else:
                shown = _literal(token) + shown
        shown = digits + shown
    before, after = ("".join(map(_literal, part)) for part in (tokens[:start], tokens[end:]))
    return f"{before}{shown}{'.' * bool(fraction)}{fraction}{after}"


def _literal(token: str) -> str:
    if token.startswith("[$"):  # A currency and its locale, as in [$€-407].
        return token[2:-1].partition("-")[0]
    if token[0] in "[_*":  # A colour, a condition or padding.
        return ""
    return token[1:-1] if token[0] == '"' else token[-1]
