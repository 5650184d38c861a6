"""Reads Lark, with llguidance's additions. The lark package's reader would open the files that `%import` names.

Terminals are read as rules, so an answer passes if any way of cutting it into terminals is derived.
"""

import json
import re
from functools import cache
from importlib.resources import files

from strictserve.isolation.validating.nodes import (
    Both,
    Character,
    Choice,
    Except,
    Grammar,
    Literal,
    Node,
    Repeat,
    Rule,
    Sequence,
)
from strictserve.isolation.validating.reader import Reader, Rules, grammar_of, unescape
from strictserve.isolation.validating.regexes import read_regex
from strictserve.isolation.validating.schemas import json_value

_NAME = r"[A-Za-z_](?:\w|-(?!>))*"
_STRING = r'"((?:\\.|[^"\\])*)"'
_COMMENT = r"(?:#|//)[^\n]*"
_LINES = rf"(?:\s|{_COMMENT})*+"
# Lark's own definitions of these two lean on lazy matching to end at the first closing mark.
_EXACT = r"""
ESCAPED_STRING: /"(?:[^"\\]|\\.)*"/s
C_COMMENT: /\/\*(?:[^*]|\*+[^*\/])*\*+\//
"""


def read_lark(text: str) -> Grammar:
    reader = _LarkReader(text)
    reader.definitions()
    return grammar_of(Rule(Sequence([reader.rules["start"], reader.gap])))


@cache
def _common() -> Rules:
    reader = _LarkReader(files("lark").joinpath("grammars/common.lark").read_text("utf-8") + _EXACT)
    reader.definitions()
    return reader.rules


def _is_terminal(name: str) -> bool:
    return name.lstrip("_")[:1].isupper()


class _LarkReader(Reader):
    SPACE = rf"(?:[ \t\r\f\ufeff]|\\[ \r]*\n|{_COMMENT})*"
    END = r"[|)\]&\n]|->|\Z"
    BAR = rf"{_LINES}\|"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.rules = Rules()
        self._ignored = Choice([])
        self.gap = Repeat(self._ignored)
        self._in_terminal = False
        self._depth = 0

    def definitions(self) -> None:
        while not self.take(rf"{_LINES}\Z"):
            self.take(_LINES)
            if self.take("%import"):
                self._import()
            elif self.take("%ignore"):
                self._in_terminal = True
                self._ignored.parts.append(self.choice())
            elif self.take("%llguidance"):
                self._json()
            else:
                name = self.expect(rf"[?!]*({_NAME})(?:\.[-+]?\d+)?[ \t]*(?:\[[^\]]*\])?[ \t]*:")[1]
                self._in_terminal = _is_terminal(name)
                self.rules[name].body = self.choice()

    def alternative(self) -> Node:
        parts = [super().alternative()]
        while self.take("&"):
            parts.append(super().alternative())
        self.take(rf"->\s*{_NAME}")
        return parts[0] if len(parts) == 1 else Both(parts)

    def counted(self, node: Node) -> Node:
        if count := self.take(r"~\s*(\d+)(?:\s*\.\.\s*(\d+))?"):
            node = Repeat(node, int(count[1]), int(count[2] or count[1]))
        node = super().counted(node)
        if self._depth:
            self.take(_LINES)
        return node

    def atom(self) -> Node:
        if opening := self.take(rf"([(\[]){_LINES}"):
            self._depth += 1
            body = self.group(rf"{_LINES}[)\]]")
            self._depth -= 1
            return body if opening[1] == "(" else Repeat(body, 0, 1)
        if self.take("~"):
            return Except(self.atom())
        if name := self.take(f"({_NAME})"):
            if not _is_terminal(name[1]):
                return self.rules[name[1]]
            terminal: Node = self.rules[name[1]]
        else:
            terminal = self._anonymous()
        return terminal if self._in_terminal else Sequence([self.gap, terminal])

    def _anonymous(self) -> Node:
        if ends := self.take(rf"{_STRING}\s*\.\.\s*{_STRING}"):
            low, high = map(unescape, ends.groups())
            return Character(lambda character: low <= character <= high)
        if string := self.take(rf"{_STRING}(i\b)?"):
            text = unescape(string[1])
            return read_regex(re.escape(text), "i") if string[2] else Literal(text)
        if self.take("%json"):
            return json_value(self._json())
        return read_regex(*self.expect(r"/((?:\\.|[^/\\])+)/([imslux]*)").groups())

    def _import(self) -> None:
        found = self.expect(rf"common(?:\.({_NAME})(?:[ \t]*->\s*({_NAME}))?|[ \t]*\(([^)]*)\))")
        for name in re.findall(_NAME, found[1] or found[3]):
            self.rules[found[2] or name].body = _common()[name].body if name in _common() else Choice([])

    def _json(self) -> object:
        self.take(r"\s*")
        value, self.position = json.JSONDecoder().raw_decode(self.text, self.position)
        return value
