"""Reads GBNF, as llama.cpp writes it."""

import re

from strictserve.validation.nodes import ANY_CHARACTER, Character, Grammar, Literal, Node
from strictserve.validation.reader import Reader, Rules, grammar_of, unescape
from strictserve.validation.regexes import character_class

_NAME = r"[\w-][\w.-]*"
_MEMBER = r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\[ux]\{\w+\}|\\x\w{2}|\\u\w{4}|\\U\w{8}|\\.|."
_RANGE = re.compile(rf"({_MEMBER})(?:-({_MEMBER}))?", re.S)


def is_gbnf(text: str) -> bool:
    return bool(re.search(rf"^[ \t\ufeff]*{_NAME}\s*::=", text, re.MULTILINE))


def read_gbnf(text: str) -> Grammar:
    reader = _GbnfReader(text)
    while not reader.peek(r"\Z"):
        name = reader.expect(rf"({_NAME})\s*::=")[1]
        reader.rules[name].body = reader.choice()
    return grammar_of(reader.rules["root"])


class _GbnfReader(Reader):
    SPACE = r"(?:[\s\ufeff]|#[^\r\n]*)*"
    END = rf"[|)]|\Z|{_NAME}\s*::="

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.rules = Rules()

    def atom(self) -> Node:
        if self.take(r"\("):
            return self.group()
        if self.take(r"\."):
            return ANY_CHARACTER
        if string := self.take(r""""((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'"""):
            return Literal(unescape("".join(string.groups(""))))
        if members := self.take(r"\[(\^?)((?:\\.|[^\]\\])*)\]"):
            return _class(members[2], negated=bool(members[1]))
        return self.rules[self.expect(f"({_NAME})")[1]]


def _class(members: str, negated: bool) -> Character:
    source = "".join(
        f"\\U{ord(unescape(low)):08x}-\\U{ord(unescape(high or low)):08x}" for low, high in _RANGE.findall(members)
    )
    return character_class(f"[{'^' * negated}{source}]", "")
