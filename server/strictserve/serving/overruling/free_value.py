"""Finds the end of a value that the model wrote with no mask, and which may therefore break JSON's rules."""

import json
import re
from dataclasses import dataclass

from strictserve.serving.overruling.scanner import Notation, Value

_NULL_WORDS = (b"null", b"none", b"nil", b"undefined")
_QUOTE_OR_ESCAPE = re.compile(rb"""\\.|["']""", re.DOTALL)
_ANOTHER_KEY = re.compile(rb'[,\n]\s*"[^"\n]*":')
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]|\\.)*+"|(?P<opens>[\[{])|(?P<closes>[\]}])')
_VALID_ESCAPE = rb'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})'
_TO_MEND = re.compile(rb"""(?P<valid>%b)|\\'|[\x00-\x1f"'\\]""" % _VALID_ESCAPE)


@dataclass(frozen=True)
class FreeValue:
    text: bytes
    """All that the model wrote from the value's slot on."""
    start: int
    end: int
    quote: bytes = b""
    is_container: bool = False
    is_whole: bool = True
    """Otherwise the model stopped, or was stopped, before the value's end."""

    @property
    def content(self) -> bytes:
        """Without its quotes."""
        return self.text[self.start + len(self.quote) : self.end - len(self.quote) * self.is_whole]

    @property
    def rest(self) -> bytes:
        return self.text[self.end :]

    @property
    def is_null(self) -> bool:
        return not self.quote and self.content.lower() in _NULL_WORDS

    @property
    def string(self) -> str:
        return unescaped(self.content, self.quote)

    @property
    def has_mixed_backslashes(self) -> bool:
        r"""In `C:\new\dir` the second backslash is no escape, so the first may be none either."""
        found = [match for match in _TO_MEND.finditer(self.content) if match[0][:1] == b"\\" and match[0] != rb"\'"]
        return len({bool(match["valid"]) for match in found}) == 2


def mended(content: bytes, quote: bytes) -> bytes:
    """A string's content, with what may not stand between these quotes escaped. Valid escapes stay as they are."""

    def mend(match: re.Match[bytes]) -> bytes:
        character = match[0][-1:]
        if match["valid"]:
            return match[0]
        if character in b"\"'":
            return b"\\" * (character == quote) + character
        return json.dumps(character.decode())[1:-1].encode()

    return _TO_MEND.sub(mend, content)


def unescaped(content: bytes, quote: bytes) -> str:
    if quote not in (b'"', b"'"):
        return content.decode(errors="replace")
    string: str = json.loads((b'"%b"' % mended(content, b'"')).decode(errors="replace"))
    return string


def find_free_value(text: bytes, place: Value, notation: Notation, is_all: bool) -> FreeValue | None:
    """`text` starts at the slot of the value that the mask wrote. None if more text is needed."""
    syntax = notation.syntax
    if syntax and place.is_argument and notation.raw_end:
        # What follows the closing tag says whether another argument is to come.
        at = text.find(notation.raw_end)
        if at >= 0 and (is_all or text.startswith((syntax.joiner.encode(), syntax.last.encode()), at)):
            return FreeValue(text, 0, at, is_container=text[:1] in (b"[", b"{") and place.is_container)
        return FreeValue(text, 0, len(text), is_whole=False) if is_all else None
    start = len(text) - len(text.lstrip())
    closers = rb"}\])" if place.is_argument else rb"}\]"
    quote = next((each for each in notation.quotes if text.startswith(each, start)), b"")
    is_container = text[start : start + 1] in (b"[", b"{")
    if quote:
        end = _string_end(text, start, quote, closers, is_all)
    elif is_container:
        end = _container_end(text, start)
    else:
        end = _bare_end(text, start, closers, place, is_all)
    if end is None:
        return FreeValue(text, start, len(text), quote, is_container, is_whole=False) if is_all else None
    return FreeValue(text, start, end, quote, is_container)


def _string_end(text: bytes, start: int, quote: bytes, closers: bytes, is_all: bool) -> int | None:
    if len(quote) > 1:
        end = text.find(quote, start + len(quote))
        return end + len(quote) if end >= 0 and (is_all or end + len(quote) < len(text)) else None
    ends = [match.end() for match in _QUOTE_OR_ESCAPE.finditer(text, start + 1) if match[0] == quote]
    # A quote closes the string if punctuation follows it, and the quotes before it come in pairs.
    follows = re.compile(rb"\s*[,%b]|\s*\Z" % closers if is_all else rb"\s*[,%b]" % closers).match
    likely = [end for end in ends[::2] if follows(text, end)]
    if is_all:
        likely += [end for end in ends if follows(text, end)] + ends[:1]
    if not likely:
        return None
    # A model that forgot a comma or a quote has gone on to the next key, which is no part of this string.
    if text[start + 1 : start + 2] not in (b"{", b"[") and _ANOTHER_KEY.search(text, start, likely[0]):
        return ends[0]
    return likely[0]


def _container_end(text: bytes, start: int) -> int | None:
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(text, start):
        if not (depth := depth + bool(match["opens"]) - bool(match["closes"])):
            return match.end()
    return None


def _bare_end(text: bytes, start: int, closers: bytes, place: Value, is_all: bool) -> int | None:
    """A comma is a part of `12,50`. It is one of `July 4, 2019` too, where no item of an array could follow it."""
    is_item = bool(place.path) and isinstance(place.path[-1], int)
    comma = rb",(?=\D)" if is_item else rb",(?=\s*[^\s\d]|\s*\n)"
    found = re.compile(rb"""\s*(?:%b|[\n%b]| "| //| #)""" % (comma, closers)).search(text, start)
    if found is None:
        return len(text.rstrip(b" \n,.")) if is_all and not place.path and start < len(text) else None
    return found.start() if is_all or found[0].strip() or text[found.end() :].strip() else None
