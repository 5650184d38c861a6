"""The ways to put a reading in a value's place, or to leave its key out, in the document's own notation."""

import re
from os.path import commonprefix
from typing import NamedTuple

from strictserve.serving.overruling.free_value import FreeValue, mended, unescaped
from strictserve.serving.overruling.scanner import DocumentScanner, Value

_PUNCTUATION = re.compile(rb"\s*[,}\])]")
_PUNCTUATION_RUN = re.compile(rb"\s*[}\]]+,?")


class Edit(NamedTuple):
    """The answer is cut at a byte, and `text` follows."""

    cut: int
    text: bytes
    after: bytes
    """What the model reads after its own value, so that it goes on from the same place as the grammar."""
    is_last: bool = False
    """The answer ends with it."""


class Editor:
    """For one value. It offers variants of each edit, the likeliest first, and the grammar takes one or none."""

    def __init__(self, text: bytes, scanner: DocumentScanner, value: Value, meant: FreeValue) -> None:
        assert value.start is not None
        self._text, self._value, self._meant, self._notation = text, value, meant, scanner.notation
        self._start, self._end = value.start, len(text) if value.end is None else value.end
        self.is_raw = value.is_argument and bool(scanner.notation.raw_end)
        self.quote = value.quote or (b"" if self.is_raw else scanner.notation.quotes[0])
        """The one for a string in this place."""
        self._content = text[self._start + len(value.quote) : self._end - len(value.quote) * (value.end is not None)]
        self.written = None if value.is_container else unescaped(self._content, value.quote)
        """The mask's value, without its quotes."""

    @property
    def separator(self) -> bytes:
        """The byte that the model would write after a number here."""
        return b"\n" if self.is_raw else [*_matched(_PUNCTUATION, self._meant.rest), b"\n"][0][:1]

    def bare(self, literal: str) -> list[Edit]:
        return self._followed(self._start, literal.encode(), is_string=False)

    def string(self, string: str) -> list[Edit]:
        return self._string(self._escaped(string))

    def mended_string(self) -> list[Edit]:
        """The model's own string. Its valid escapes stay, since the client may have been sent the start of it."""
        has_escapes = len(self.quote) == 1 and len(self._meant.quote) == 1
        return self._string(
            mended(self._meant.content, self.quote) if has_escapes else self._escaped(self._meant.string)
        )

    def without_key(self, must_close: bool) -> list[Edit]:
        """The answer goes on with another key or closes the object, as the model did."""
        value, syntax, rest = self._value, self._notation.syntax, self._meant.rest
        if syntax and value.is_argument:
            joiner, last = syntax.joiner.encode(), syntax.last.encode()
            closing = [Edit(value.member_start, syntax.empty.encode() if value.is_first else last, last)]
            wants_more = rest.startswith(joiner if self.is_raw else joiner.strip())
        else:
            lead = self._text[value.member_start : value.key_start]
            is_spaced = self._meant.text.startswith(b" ") and not lead[:1].isspace()
            joiner = b"," + b" " * is_spaced + lead if value.is_first else lead
            closers = [*(each for each in _matched(_PUNCTUATION, rest) if each.endswith(b"}")), b"}"]
            closing = [Edit(value.member_start, b"}" if value.is_first else each, each) for each in closers]
            wants_more = rest.lstrip().startswith(b",")
        more = [Edit(value.key_start, b"", joiner)]
        return more + closing if wants_more and not must_close else closing + more

    def _escaped(self, string: str) -> bytes:
        content = string.encode(errors="replace")
        return mended(content.replace(b"\\", b"\\\\"), self.quote) if len(self.quote) == 1 else content

    def _string(self, content: bytes) -> list[Edit]:
        whole = self.quote + content + self.quote
        same = len(commonprefix([whole[:-1], self._text[self._start : self._end]]))  # noqa: RUF071
        return self._followed(self._start + same, whole[same:], is_string=True)

    def _followed(self, cut: int, text: bytes, is_string: bool) -> list[Edit]:
        """With the punctuation after it, or the model could add digits to a number."""
        if self.is_raw:
            followers = [self._notation.raw_end]
        elif self._value.path:
            own, masks = self._meant.rest, self._text[self._end :]
            followers = [*_matched(_PUNCTUATION_RUN, own), *_matched(_PUNCTUATION, own), *_matched(_PUNCTUATION, masks)]
            followers += [b",", b"}", b"]", b")", *[b""] * is_string]
        else:  # The value is a whole document, which ends the answer or stands before a template's text.
            followers = [self._text[self._end : self._end + 1].strip(b"\n"), b"\n"]
            ending = [Edit(cut, text, b"", is_last=True)]
            return ending + [Edit(cut, text + each, each) for each in followers if each or is_string]
        return [Edit(cut, text + each, each) for each in dict.fromkeys(followers)]


def _matched(pattern: re.Pattern[bytes], text: bytes) -> list[bytes]:
    return [match[0]] if (match := pattern.match(text)) else []
