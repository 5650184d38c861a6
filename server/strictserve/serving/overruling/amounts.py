"""Finds numbers that may be an amount of the prompt with its separators lost or moved.

A model that knows that a number is wanted may write 4890 for `48,90` by itself. That is valid, so no mask overrules
it. The model is then asked for the same value between quotes, where it is free to keep the separators.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

# A run of digits that is this long will not end as an amount, so its end is not awaited.
RUNAWAY_DIGITS = 24

_SEPARATED = re.compile(r"(?<![\d.,])\d{1,15}(?:[.,]\d{1,15}|[ '’\u00a0\u202f]\d{3}(?!\d)){1,8}(?!\d)", re.ASCII)
_PLAIN = re.compile(r"(?<![\d.,])\d{1,20}(?:\.\d{1,20})?(?![.,]?\d)", re.ASCII)
_NUMBER = re.compile(r"-?(\d+(?:\.\d+)?)", re.ASCII)
# A model pads a number as a float would print, as in 2.3999000000000002.
_FLOAT_NOISE = re.compile(r"(?<=\d)0{8,}\d{1,2}\b")


class PromptAmounts:
    def __init__(self, prompt: str) -> None:
        self._plain = set(map(Decimal, _PLAIN.findall(prompt)))
        self._by_digits: defaultdict[str, list[str]] = defaultdict(list)
        for amount in dict.fromkeys(_SEPARATED.findall(prompt)):
            if not _PLAIN.fullmatch(amount):
                self._by_digits[_digits(amount)].append(amount)

    def garbled_as(self, written: str) -> tuple[str, ...]:
        """The amounts that have this number's digits. None, if anything in the prompt may mean the number itself."""
        if not (number := _NUMBER.fullmatch(written)):
            return ()
        amounts, value = self._by_digits.get(_digits(written), []), Decimal(number[1])
        if value in self._plain or any(value in _meanings(amount) for amount in amounts):
            return ()
        return tuple("-" * written.startswith("-") + amount for amount in amounts)


def copied_amount(string: str, amounts: Sequence[str]) -> str | None:
    """The amount that the model copied into a string. It may move the separators even there, so the digits decide."""
    if len(stated := _SEPARATED.findall(_FLOAT_NOISE.sub("", string))) != 1:
        return None
    same = [amount for amount in amounts if amount.lstrip("-") == stated[0]]
    alike = same or [amount for amount in amounts if _digits(amount) == _digits(stated[0])]
    return alike[0] if len(alike) == 1 else None


def _digits(text: str) -> str:
    return "".join(filter(str.isdigit, _FLOAT_NOISE.sub("", text))).strip("0")


def _meanings(amount: str) -> list[Decimal]:
    """Its last separator is a decimal mark, or else it stands before a group of three digits."""
    *groups, last = re.split(r"\D", amount)
    whole = "".join(groups)
    return [Decimal(f"{whole}.{last}"), *[Decimal(whole + last)] * (len(last) == 3)]
