"""Turns arguments in XML, Python's or Gemma's notation into JSON, as they are written."""

import json
import re
from collections.abc import Callable, Collection, Mapping

from strictserve.chat.tools.cursor import Cursor, Reading
from strictserve_grammar.analysis import BARE_KEY, JSON_TYPES, NESTED_KEY, KeyedSyntax

_LITERALS = {"True": "true", "False": "false", "None": "null"}


class KeyedReader:
    def __init__(
        self, cursor: Cursor, syntax: KeyedSyntax, types: Mapping[str, Collection[str]], emit: Callable[[str], None]
    ) -> None:
        self._cursor, self._syntax, self._types, self._send = cursor, syntax, types, emit
        self._is_repeat = False
        links = sorted(set(syntax.links.values()), key=len, reverse=True)
        self._member = f"(?P<key>{BARE_KEY})(?P<link>{'|'.join(map(re.escape, links))})"
        # What follows each value, up to and with the closing mark.
        self._value_end = "".join(syntax.last.partition(syntax.closing_mark or syntax.last)[:2])

    def read(self) -> Reading[None]:
        syntax, seen = self._syntax, set[str]()
        self._send("{")
        more, end = syntax.first, syntax.empty
        while True:
            match = yield from self._cursor.expect(f"{re.escape(more)}{self._member}|{re.escape(end)}")
            if (key := match["key"]) is None:
                return self._send("}")
            self._is_repeat = key in seen  # The first value stands, since it has been sent.
            self._emit(f"{', ' * bool(seen)}{json.dumps(key, ensure_ascii=False)}: ")
            seen.add(key)
            if (yield from self._is_unquoted_string(key, match["link"])):
                yield from self._raw_string(self._value_end)
            else:
                yield from self._value()
            more, end = syntax.joiner, syntax.last

    def _emit(self, text: str) -> None:
        if not self._is_repeat:
            self._send(text)

    def _emit_escaped(self, text: str) -> None:
        self._emit(json.dumps(text, ensure_ascii=False)[1:-1])

    def _is_unquoted_string(self, key: str, link: str) -> Reading[bool]:
        syntax, types = self._syntax, self._types.get(key, JSON_TYPES)
        if syntax.quote or link != syntax.links["string"] or "string" not in types:
            return False
        whole, starts = syntax.lookalikes(types)
        others = [*map(re.escape, starts), *[f"(?:{whole}){re.escape(self._value_end)}"] * bool(whole)]
        return not (others and (yield from self._cursor.peek("|".join(others))))

    def _raw_string(self, end: str) -> Reading[None]:
        self._emit('"')
        yield from self._cursor.until([end], self._emit_escaped)
        self._emit('"')

    def _value(self) -> Reading[None]:
        """One that shows its own end, in any of the notations."""
        quotes = "|".join(map(re.escape, filter(None, (self._syntax.quote, '"', "'"))))
        token = rf"\s*(?:(?P<quote>{quotes})|(?P<mark>[\[\]{{}},:])|(?P<word>(?>{NESTED_KEY}))(?=(?P<next>[\s\S])))"
        depth = 0
        while True:
            match = yield from self._cursor.expect(token)
            if mark := match["mark"]:
                depth += (mark in "[{") - (mark in "]}")
                self._emit(mark + " " * (mark in ",:"))
            elif word := match["word"]:
                self._emit(f'"{word}"' if depth and match["next"] == ":" else _LITERALS.get(word, word))
            elif (quote := match["quote"]) in ("'", '"'):
                yield from self._escaped_string(quote)
            else:
                yield from self._raw_string(quote)
                self._cursor.take(len(quote))
            if not depth:
                return

    def _escaped_string(self, quote: str) -> Reading[None]:
        self._emit('"')
        while True:
            yield from self._cursor.until([quote, "\\"], self._emit_escaped)
            if (mark := (yield from self._cursor.expect(rf"{quote}|\\."))[0]) == quote:
                return self._emit('"')
            self._emit("'" if mark == "\\'" else mark)
