"""Parses an ECMA-262 pattern, and the little Python syntax that means nothing else there."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from strictserve_grammar.ir.scalars import classes, ranges
from strictserve_grammar.ir.scalars.classes import Readings
from strictserve_grammar.ir.scalars.errors import ScalarError

MAX_GROUP_DEPTH = 40
MAX_COUNT = 1_000_000_000


@dataclass(frozen=True, eq=False)
class Sequence:
    items: tuple["Node", ...]


@dataclass(frozen=True, eq=False)
class Choice:
    options: tuple["Node", ...]


@dataclass(frozen=True, eq=False)
class Repeat:
    body: "Node"
    low: int
    high: float
    is_lazy: bool = False
    """It changes which match is found, never whether there is one."""


@dataclass(frozen=True, eq=False)
class Look:
    body: "Node"
    behind: bool
    negative: bool


@dataclass(frozen=True, eq=False)
class Anchor:
    symbol: str  # One of ^ $ Z b B


Node = Readings | Sequence | Choice | Repeat | Look | Anchor

_QUANTIFIER = re.compile(r"[*+?]|\{([0-9]{1,30})\}|\{([0-9]{0,30}),([0-9]{0,30})\}")
_GROUP = re.compile(r"\?(?:(?P<look><?[=!])|P?<[^\W\d][\w$]*>|(?P<flags>[isu]*):)")
_LEADING_FLAGS = re.compile(r"\(\?([isu]+)\)")
_ANCHOR = re.compile(r"[$^]|\\[AZzbB]")
_ANCHOR_ALIASES = {"A": "^", "z": "Z"}
_SURROGATE_PAIR = re.compile(r"u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_HEXADECIMAL = re.compile(r"x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|[ux]\{([0-9a-fA-F]{1,6})\}|U([0-9a-fA-F]{8})")
_OCTAL = re.compile(r"0[0-7]{0,2}")
_CONTROL = re.compile(r"c([a-zA-Z])")
_PROPERTY = re.compile(r"([pP])(?:\{([\w =-]+)\}|([A-Z]))")
_CONTROL_ESCAPES = {"t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "b": 8}


def parse(pattern: str) -> Node:
    parser = _Parser(pattern)
    if flags := parser.take(_LEADING_FLAGS):
        parser.flags = flags[1]
    try:
        node = parser.choice(0)
    except ScalarError as error:
        raise ScalarError(error.cause, parser.position - 1 if error.position is None else error.position) from None
    if parser.position < len(pattern):
        raise parser.invalid("a `)` closes no group", parser.position)
    return node


class _Parser:
    def __init__(self, pattern: str) -> None:
        self.pattern, self.position, self.flags = pattern, 0, ""

    def invalid(self, cause: str, position: int | None = None) -> ScalarError:
        """The position defaults to the last character read."""
        position = max(self.position - 1, 0) if position is None else position
        return ScalarError(f"the pattern is not a valid regular expression: {cause}", position)

    def peek(self, length: int = 1) -> str:
        return self.pattern[self.position : self.position + length]

    def skip(self, text: str) -> bool:
        found = self.pattern.startswith(text, self.position)
        self.position += len(text) * found
        return found

    def take(self, expression: re.Pattern[str]) -> re.Match[str] | None:
        if found := expression.match(self.pattern, self.position):
            self.position = found.end()
        return found

    def character(self, missing: str) -> str:
        if not (character := self.peek()):
            raise self.invalid(missing)
        self.position += 1
        return character

    def choice(self, depth: int) -> Node:
        options = [self.sequence(depth)]
        while self.skip("|"):
            options.append(self.sequence(depth))
        return options[0] if len(options) == 1 else Choice(tuple(options))

    def sequence(self, depth: int) -> Node:
        items: list[Node] = []
        while self.peek() not in ("", "|", ")"):
            item = self.quantified(self.atom(depth))
            items.extend(item.items if isinstance(item, Sequence) else [item])
        return items[0] if len(items) == 1 else Sequence(tuple(items))

    def quantified(self, body: Node) -> Node:
        if not (found := self.take(_QUANTIFIER)):
            return body
        if found[0] in "*+?":
            low, high = int(found[0] == "+"), 1 if found[0] == "?" else math.inf
        else:
            most = found[1] or found[3]
            low, high = int(found[1] or found[2] or 0), int(most) if most else math.inf
        if low > high:
            raise self.invalid(f"the counts of `{found[0]}` are out of order")
        if low > MAX_COUNT:
            raise ScalarError(f"the pattern repeats something more than {MAX_COUNT:,} times")
        return Repeat(body, low, high, self.skip("?"))

    def atom(self, depth: int) -> Node:
        if anchor := self.take(_ANCHOR):
            return Anchor(_ANCHOR_ALIASES.get(anchor[0][-1], anchor[0][-1]))
        if quantifier := self.take(_QUANTIFIER):
            raise self.invalid(f"`{quantifier[0]}` has nothing to repeat")
        if self.skip("("):
            return self.group(depth + 1)
        if self.skip("["):
            return self.bracket()
        if self.skip("."):
            return Readings.of(ranges.EVERY) if "s" in self.flags else classes.DOT
        member = self.member()
        return _single(member) if isinstance(member, int) and "i" not in self.flags else self.folded([member])

    def group(self, depth: int) -> Node:
        if depth > MAX_GROUP_DEPTH:
            raise ScalarError(f"the pattern nests groups more than {MAX_GROUP_DEPTH} deep")
        if self.peek(3) == "?P=":
            raise _back_reference()
        start, opening, outer_flags = self.position - 1, self.take(_GROUP), self.flags
        if not opening and self.peek() == "?":
            raise ScalarError(f"the pattern has a kind of group that is not supported, `({self.peek(3)}`")
        self.flags += (opening and opening["flags"]) or ""
        body = self.choice(depth)
        self.flags = outer_flags
        if not self.skip(")"):
            raise self.invalid("a `(` is never closed", start)
        look = opening and opening["look"]
        return Look(body, behind="<" in look, negative="!" in look) if look else body

    def bracket(self) -> Readings:
        start, negated, members = self.position - 1, self.skip("^"), list[int | Readings]()
        if self.peek() == "]" and "]" in self.pattern[self.position + 1 :]:
            raise ScalarError("dialects disagree on a `]` that comes first in a class: write `\\]`, or `[\\s\\S]`")
        while not self.skip("]"):
            if not self.peek():
                raise self.invalid("a `[` is never closed", start)
            if re.match(r"\[:[a-z]+:\]", self.peek(12)):
                raise ScalarError("the pattern has a POSIX class such as `[:alpha:]`, which ECMA-262 lacks")
            members.append(low := self.member())
            if isinstance(low, int) and self.peek(2) != "-]" and self.skip("-"):
                high = self.member()
                if isinstance(high, int) and high < low:
                    raise self.invalid("a range in a class is out of order")
                members += [Readings.of(((low, high),))] if isinstance(high, int) else [ord("-"), high]
        return self.folded(members).inverted() if negated else self.folded(members)

    def folded(self, members: list[int | Readings]) -> Readings:
        points = Readings.of(tuple((member, member) for member in members if isinstance(member, int)))
        others = [member for member in members if not isinstance(member, int)]
        union = Readings.union([points, *others]) if others else points
        return union.ignoring_case() if "i" in self.flags else union

    def member(self) -> int | Readings:
        character = self.character("a `[` is never closed")
        return self.escape() if character == "\\" else ord(character)

    def escape(self) -> int | Readings:
        if found := self.take(_SURROGATE_PAIR):
            return ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        if found := self.take(_HEXADECIMAL):
            if (point := int("".join(found.groups("")), 16)) > ranges.LAST:
                raise self.invalid(f"`\\{found[0]}` is no code point")
            return point
        if found := self.take(_OCTAL):
            return int(found[0], 8)
        if found := self.take(_CONTROL):
            return ord(found[1]) % 32
        if found := self.take(_PROPERTY):
            members = classes.unicode_property(found[2] or found[3])
            return members if found[1] == "p" else members.inverted()
        letter = self.character("it ends with a backslash")
        if letter in "123456789k":
            raise _back_reference()
        if letter in "dDsSwW":
            return classes.shorthand(letter)
        if letter.isascii() and letter.isalpha() and letter not in _CONTROL_ESCAPES:
            raise self.invalid(f"`\\{letter}` is no escape")
        return _CONTROL_ESCAPES.get(letter, ord(letter))


@lru_cache(maxsize=1024)
def _single(point: int) -> Readings:
    return Readings.of(((point, point),))


def _back_reference() -> ScalarError:
    return ScalarError("the pattern has a back-reference, which no grammar can enforce: list the alternatives")
