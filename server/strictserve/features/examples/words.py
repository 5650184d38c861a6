"""Cuts texts into the words by which they are compared."""

from typing import NamedTuple

import regex

# These scripts put no space between words, so each character counts as one.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_NUMBER = r"\d+(?:[.,]\d+)*"
_WORD = regex.compile(rf"{_NUMBER}|[[\p{{L}}\p{{M}}]--{_UNSPACED}]+|{_UNSPACED}\p{{M}}*", regex.VERSION1)
_WORD_OR_SIGN = regex.compile(rf"{_WORD.pattern}|\S", regex.VERSION1)

ANY_NUMBER = "0"


class Pieces(NamedTuple):
    """A text's words and signs in lower case, and where each stands in the text."""

    words: tuple[str, ...]
    spans: list[tuple[int, int]]


def words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def pieces(text: str, merge_numbers: bool) -> Pieces:
    """With `merge_numbers`, all numbers are one word, so that "16 Count" equals "20 count"."""
    found = list(_WORD_OR_SIGN.finditer(text))
    folded = [each.group().casefold() for each in found]
    merged = [ANY_NUMBER if word[0].isdecimal() else word for word in folded] if merge_numbers else folded
    return Pieces(tuple(merged), [each.span() for each in found])


def identity(text: str) -> str:
    """Two rows are the same row if their texts differ only in letter case and spacing."""
    return " ".join(text.casefold().split())
