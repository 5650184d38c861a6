"""Pydantic's `Decimal` is the one type whose schema hides it: it allows a number or any string.

No mask overrules `"12,50 EUR"` there, and yet the client cannot parse it. So a string that is nothing but an amount is
read like an overruled one. Any other string stays, because `float | str` has the very same schema.
"""

import re

import regex

from strictserve.core.constraints import Constraint
from strictserve.core.value_types import Expected

_SCHEMA = re.compile(r'"anyOf": ?\[\{[^{}]*"type": ?"number"[^{}]*\}, ?\{"type": ?"string"\}')
_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|[A-Z]{3})"
_AMOUNT = regex.compile(rf"[-(]?(?:{_CURRENCY}\s?)?-?\d[\d.,'’\s]*[kKM]?\s?{_CURRENCY}?\)?")
_PARSES = re.compile(r"\s*-?\d+\.?\d*\s*")


def may_hold_decimals(constraint: Constraint) -> bool:
    return bool(_SCHEMA.search(constraint.schema))


def is_decimal(expected: Expected) -> bool:
    return expected.kinds - {"null"} == {"number", "free"}


def is_unparsable_amount(string: str) -> bool:
    return bool(_AMOUNT.fullmatch(string)) and not _PARSES.fullmatch(string)
