"""GBNF, as llama.cpp and xgrammar read it."""

import math
import re
from typing import Literal

from strictserve_grammar.base.errors import TextError
from strictserve_grammar.frontends.rules import limits
from strictserve_grammar.frontends.rules.builder import Builder
from strictserve_grammar.ir.scalars import ranges, terms
from strictserve_grammar.ir.symbols import Symbol, Symbols

_SPACE = re.compile(r"(?:\s+|#[^\r\n]*)*")
_NAME = re.compile(r"[\w.-]+", re.ASCII)
_DEFINITION = re.compile(r"([\w.-]+)\s*::=", re.ASCII)
_ANY_DEFINITION = re.compile(r"(?:^|\r)\ufeff?[ \t]*<?[\w.-]+>?\s*::=", re.MULTILINE)
_COUNTS = re.compile(r"[*+?]|\{\s*([0-9]{1,9})\s*\}|\{\s*([0-9]{0,9})\s*,\s*([0-9]{0,9})\s*\}")
_HEXADECIMAL = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})")
_CONTROLS = {"a": "\a", "b": "\b", "e": "\x1b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "0": "\0"}


def grammar_dialect(text: str) -> Literal["gbnf", "lark"]:
    """GBNF if some line starts as its rules do."""
    return "gbnf" if _ANY_DEFINITION.search(text) else "lark"


def read_gbnf(builder: Builder, text: str) -> Symbols:
    return _Parser(builder, text).grammar()


class _Parser:
    def __init__(self, builder: Builder, text: str) -> None:
        self._builder, self._text, self._position = builder, text, 0
        self._rules: dict[str, int] = {}
        self._first_uses: dict[str, int] = {}

    def grammar(self) -> Symbols:
        defined = set()
        while self._next():
            if not (head := self._take(_DEFINITION)):
                raise self._invalid("a `)` closes no group" if self._next() == ")" else "expected `name ::=`")
            if head[1] in defined:
                raise self._invalid(f"the rule `{head[1]}` is defined twice", head.start())
            defined.add(head[1])
            self._builder.define(self._rule(head[1]), [self._choice(0)])
        for name, position in self._first_uses.items():
            if name not in defined:
                raise self._invalid(f"the rule `{name}` is not defined", position)
        if "root" not in defined:
            raise self._invalid("it has no rule named `root`, which is where it starts", 0)
        return (self._rule("root"),)

    def _invalid(self, cause: str, position: int | None = None) -> TextError:
        position = self._position if position is None else position
        return TextError.at(self._text, position, f"The GBNF grammar is invalid: {cause}")

    def _rule(self, name: str) -> int:
        if name not in self._rules:
            self._rules[name] = self._builder.reserve()
        return self._rules[name]

    def _take(self, expression: re.Pattern[str]) -> re.Match[str] | None:
        if found := expression.match(self._text, self._position):
            self._position = found.end()
        return found

    def _skip(self, text: str) -> bool:
        found = self._text.startswith(text, self._position)
        self._position += len(text) * found
        return found

    def _next(self) -> str:
        """The next character that is neither space nor comment."""
        self._take(_SPACE)
        return self._text[self._position : self._position + 1]

    def _choice(self, depth: int) -> Symbols:
        options = [self._sequence(depth)]
        while self._skip("|"):
            options.append(self._sequence(depth))
        return self._builder.either(options)

    def _sequence(self, depth: int) -> Symbols:
        items: list[Symbol] = []
        while self._next() not in ("", "|", ")") and not _DEFINITION.match(self._text, self._position):
            item = self._atom(depth)
            while self._next() and (counts := self._take(_COUNTS)):
                item = self._repeated(item, counts)
            items.extend(item)
        return tuple(items)

    def _repeated(self, item: Symbols, counts: re.Match[str]) -> Symbols:
        if counts[0] in "*+?":
            return self._builder.repeat(item, int(counts[0] == "+"), 1 if counts[0] == "?" else math.inf)
        most = counts[1] or counts[3]
        low, high = int(counts[1] or counts[2] or 0), int(most) if most else math.inf
        if low > high:
            raise self._invalid(f"the counts of `{counts[0]}` are out of order", counts.start())
        return self._builder.repeat(item, low, high)

    def _atom(self, depth: int) -> Symbols:
        start = self._position
        if self._skip("."):
            return (terms.ANY_CHAR,)
        if name := self._take(_NAME):
            self._first_uses.setdefault(name[0], start)
            return (self._rule(name[0]),)
        if self._skip('"') or self._skip("'"):
            characters = []
            while not self._skip(self._text[start]):
                characters.append(self._character(start))
            return (terms.literal("".join(characters)),) if characters else ()
        if self._skip("["):
            return (terms.chars(self._class(start)),)
        if self._skip("(="):
            raise self._invalid("lookahead assertions are not supported", start)
        if self._skip("("):
            if depth == limits.DEPTH:
                raise self._invalid(f"groups nest more than {limits.DEPTH} deep")
            body = self._choice(depth + 1)
            if not self._skip(")"):
                raise self._invalid("a `(` is never closed", start)
            return body
        if self._next() in "<!":
            raise self._invalid("tokens in angle brackets are not supported, so write the text in quotes")
        raise self._invalid(f"`{self._next()}` is not expected")

    def _class(self, start: int) -> ranges.Ranges:
        negated, spans = self._skip("^"), []
        while not self._skip("]"):
            position = self._position
            low = high = self._character(start)
            if not self._text.startswith("-]", self._position) and self._skip("-"):
                high = self._character(start)
            if high < low:
                raise self._invalid("a range in a class is out of order", position)
            spans.append((ord(low), ord(high)))
        return ranges.invert(spans) if negated else ranges.intersect(ranges.merge(spans), ranges.EVERY)

    def _character(self, opening: int) -> str:
        start = self._position
        is_escape = self._skip("\\")
        if is_escape and (digits := self._take(_HEXADECIMAL)):
            if (point := int("".join(digits.groups("")), 16)) > ranges.LAST:
                raise self._invalid(f"`\\{digits[0]}` is no code point", start)
            return chr(point)
        if self._position == len(self._text):
            raise self._invalid(f"a `{self._text[opening]}` is never closed", opening)
        character = self._text[self._position]
        self._position += 1
        if is_escape and character.isalnum() and character not in _CONTROLS:
            raise self._invalid(f"`\\{character}` is no escape", start)
        return _CONTROLS.get(character, character) if is_escape else character
