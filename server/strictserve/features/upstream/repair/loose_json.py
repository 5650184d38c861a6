"""Reads JSON as models get it wrong. Unlike the libraries that repair JSON, it marks a doubt and never guesses."""

import re
from typing import Any

from strictserve.features.upstream.repair.values import Cut, Either, Unreadable, read_number, spell

_MAX_DEPTH = 200
_QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’"}
_BRACKETS = {"{": "}", "[": "]", "(": ")"}
_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "/": "/", "\\": "\\", '"': '"', "'": "'"}

_SPACE = re.compile(r"(?:[\s\ufeff\u200b]+|(?://|#\s)[^\n]*|/\*.*?(?:\*/|\Z))*", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U000[0-9a-fA-F]{5}|.)", re.DOTALL)
_BARE_KEY = re.compile(r"[\w$][\w$. -]*?(?=\s*[:=]|\s*\Z)")
_KEY_AHEAD = r"""(?:"[^"\n]*"|'[^'\n]*'|“[^”\n]*”|[\w$]+)\s*[:=]"""
_COMMENT = r"//|/\*|\#\s"
# Digits after a comma may be thousands or decimals, but in an array they are the next item.
_BARE = {
    "}": re.compile(rf"""(?:(?!\s(?:{_COMMENT})|\s(?=["']){_KEY_AHEAD}|```)[^,}}\]\n]|(?<=\d),(?=\d+\b(?!:)))*"""),
    "]": re.compile(rf"(?:(?!\s(?:{_COMMENT})|```)[^,}}\]\n])*"),
    ")": re.compile(r"[^,)}\]\n]*"),
}
# A quote ends a value only before what can follow one. Any other is a part of the text that lacks its backslash.
_ENDS = rf"\s*(?:[}}\]]|\Z|{_COMMENT}|```)"
_AFTER_MEMBER = re.compile(
    rf"""{_ENDS}|\s*,[\s,]*(?:["'“‘}}\]]|\.\.\.|…|\w*\Z|{_COMMENT}|```|{_KEY_AHEAD})|[\s;]+{_KEY_AHEAD}"""
)
_AFTER_ITEM = re.compile(rf"""{_ENDS}|\s*[,):]|\s+["'](?![,\]])""")
_AFTER_KEY = re.compile("")


class LooseReader:
    def __init__(self, text: str, is_cut: bool) -> None:
        """`is_cut` says that a token limit ended the text, so that its last number may lack digits."""
        self._text = text
        self._is_cut = is_cut
        self._at = 0

    def read(self, start: int) -> tuple[Any, int]:
        """The value that starts here, and where it ends."""
        self._at = start
        return self._value("}", 0), self._at

    def _peek(self) -> str:
        """The next character that counts. Nothing at the end of the text or of a fenced block."""
        self._take(_SPACE)
        return "" if self._text.startswith("```", self._at) else self._text[self._at : self._at + 1]

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._at)
        self._at = match.end() if match else self._at
        return match[0] if match else ""

    def _value(self, closer: str, depth: int) -> Any:
        first = self._peek()
        if first in _QUOTES:
            return self._string(_AFTER_MEMBER if closer == "}" else _AFTER_ITEM)
        if first not in _BRACKETS:
            return self._bare(closer)
        if depth > _MAX_DEPTH:
            self._at = len(self._text)
            return Unreadable("")
        self._at += 1
        return self._object(depth + 1) if first == "{" else self._array(_BRACKETS[first], depth + 1)

    def _has_more(self, closer: str) -> bool:
        while (first := self._peek()) in (",", ";"):
            self._at += 1
        if first == closer:
            self._at += 1
        # Another's bracket is left for whatever it closes.
        return first not in (closer, "}", "]", "")

    def _object(self, depth: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        while self._has_more("}"):
            start = self._at
            name = self._string(_AFTER_KEY) if self._peek() in _QUOTES else self._take(_BARE_KEY)
            if self._at == start:
                self._value("}", depth)  # It has no key.
            elif isinstance(name, str) and self._peek():
                self._at += 2 if self._text.startswith("=>", self._at) else self._peek() in ":="
                value = self._value("}", depth)
                if name in members and spell(earlier := members[name]) != spell(value):
                    value = Either((*(earlier.values if isinstance(earlier, Either) else [earlier]), value))
                members[name] = value
        return members

    def _array(self, closer: str, depth: int) -> list[Any]:
        items = []
        while self._has_more(closer):
            start = self._at
            item = self._value(closer, depth)
            if self._peek() == ":":  # That was a key of the object around it, so the array lacks its bracket.
                self._at = start if depth > 1 and isinstance(item, str) else self._at + 1
                if self._at == start:
                    break
            items.append(item)
        return items

    def _string(self, follower: re.Pattern[str]) -> str | Cut | Unreadable:
        text, start = self._text, self._at
        quote, inner_quotes = _QUOTES[text[start]], 0
        for mark in re.compile(rf"\\.|{quote}", re.DOTALL).finditer(text, start + 1):
            if mark[0] != quote:
                continue
            if follower.match(text, mark.end()):
                self._at = mark.end()
                # With an odd number inside, one of them was the real end.
                return (
                    Unreadable(text[start : self._at])
                    if inner_quotes % 2
                    else _unescaped(text[start + 1 : self._at - 1])
                )
            is_apostrophe = quote in "'’" and text[mark.start() - 1].isalpha()
            inner_quotes += not is_apostrophe
        self._at, rest = len(text), text[start + 1 :]
        if inner_quotes or (not self._is_cut and rest.rstrip().endswith(("}", "]", "```"))):
            return Unreadable(text[start:])
        return Cut(_unescaped(re.sub(r"(?:\\u[dD][89abAB]\w\w)?(?:\\(?:u\w{0,3})?)?\Z", "", rest)))

    def _bare(self, closer: str) -> Any:
        word = self._take(_BARE[closer]).strip()
        if word in _WORDS:
            return _WORDS[word]
        is_last = self._at == len(self._text)
        if (number := read_number(word)) is not None:
            return Unreadable(word) if is_last and self._is_cut else number
        is_text = word[:1].isalpha() and word not in ("NaN", "nan", "Infinity", "inf", "undefined", "NULL", "nil")
        return word if is_text and not is_last and '"' not in word else Unreadable(word)


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, escape[0])

    if "\\" not in text:
        return text
    # Through UTF-16, which joins the halves of a pair.
    return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
