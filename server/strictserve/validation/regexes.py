"""Reads a regex. Only its structure is read here: which characters a class holds is left to a regex library."""

import contextlib
import functools
import re
import warnings

import regex

from strictserve.validation.nodes import Character, Choice, Enclosed, Literal, Look, Node, Sequence, Span
from strictserve.validation.reader import Reader, unescape

_NUMBERED = r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\[ux]\{[0-9a-fA-F]+\}|\\c[A-Za-z]"
_ESCAPE = rf"{_NUMBERED}|\\(?:x\w{{2}}|u\w{{4}}|U\w{{8}}|[pPN]\{{[^}}]*\}}|[pP][A-Z]|0[0-7]{{0,2}}|[^1-9k])"
_CLASS = r"\[\^?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*\]"
_ANCHORS = {"^": r"\A", "$": r"\Z", r"\z": r"\Z"}
_LINE_ANCHORS = {"^": "(?m:^)", "$": "(?m:$)"}
_EMPTY_CLASSES = {"[]": r"[^\s\S]", "[^]": r"[\s\S]"}


def read_regex(pattern: str) -> Node:
    """For text that the pattern matches from end to end, which may stand inside other text."""
    reader = _RegexReader(pattern)
    body = reader.trimmed(reader.trimmed(reader.group(r"\Z"), 0), -1)
    if not reader.assertions:
        return body
    return Enclosed(body, _RegexReader(pattern, asserting=False).group(r"\Z"))


def read_prefix(pattern: str) -> Node:
    """For a match whose assertions see the text around it."""
    return _RegexReader(pattern).group(r"\Z")


class _RegexReader(Reader):
    COUNT = r"(?:(?P<sign>[?*+])|\{(?=[\d,])(?P<least>\d*)(?P<comma>,)?(?P<most>\d*)\})(?P<lazy>\?)?"

    def __init__(self, text: str, asserting: bool = True) -> None:
        super().__init__(text)
        self._asserting = asserting
        self.assertions: dict[Node, str] = {}
        self._flags = ""

    def trimmed(self, node: Node, side: int) -> Node:
        """Drops the anchors at one end of the pattern, where they always hold."""
        if isinstance(node, Choice):
            return Choice([self.trimmed(part, side) for part in node.parts])
        if isinstance(node, Sequence) and node.parts:
            node.parts[side] = self.trimmed(node.parts[side], side)
        elif self.assertions.get(node) == (r"\Z" if side else r"\A"):
            del self.assertions[node]
            return Sequence([])
        return node

    def atom(self) -> Node:
        if opening := self.take(r"\((?:\?(?:(?P<look><?[=!])|P?<[\w$]+>|(?P<flags>[a-z-]*)(?P<end>[:)])))?"):
            return self._group(opening)
        if anchor := self.take(r"([$^]|\\[AZzbB])"):
            symbol = (_LINE_ANCHORS if "m" in self._flags else {}).get(anchor[1]) or _ANCHORS.get(anchor[1], anchor[1])
            holds = re.compile(symbol).match
            return self._assertion(Span(lambda text, start: bool(holds(text, start)) << start), symbol)
        source = self.expect(rf"({_CLASS}|{_ESCAPE}|[^\\\[])")[1]
        if len(source) == 1 and source != "." and "i" not in self._flags:
            return Literal(source)
        return character_class(source if len(source) > 1 or source == "." else re.escape(source), self._flags)

    def _group(self, opening: re.Match[str]) -> Node:
        outer = self._flags
        added, _, removed = (opening["flags"] or "").partition("-")
        self._set_flags("".join(flag for flag in outer + added if flag not in removed))
        if opening["end"] == ")":
            return Sequence([])
        body = self.group()
        self._set_flags(outer)
        if look := opening["look"]:
            return self._assertion(Look(body, behind="<" in look, negative="!" in look), look)
        return body

    def _set_flags(self, flags: str) -> None:
        self._flags = flags
        self.SPACE = r"(?:\s|#[^\n]*)*" if "x" in flags else ""

    def _assertion(self, node: Node, symbol: str) -> Node:
        self.assertions[node] = symbol
        return node if self._asserting else Sequence([])


@functools.lru_cache(maxsize=4096)
def character_class(source: str, flags: str) -> Character:
    """Python's reading, or for what Python lacks, such as `\\p{L}`, that of the regex package."""
    source = re.sub(rf"({_NUMBERED})|\\.", _respell, _EMPTY_CLASSES.get(source, source))
    options = re.IGNORECASE * ("i" in flags) | re.DOTALL * ("s" in flags)
    if "[:" not in source:
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(re.error):
            own = re.compile(source, options)
            return Character(lambda character: bool(own.fullmatch(character)))
    other = regex.compile(source, options)
    return Character(lambda character: bool(other.fullmatch(character)))


def _respell(escape: re.Match[str]) -> str:
    """The escapes of ECMA-262 and Rust that Python spells otherwise."""
    if not escape[1]:
        return escape[0]
    point = ord(escape[1][2]) % 32 if escape[1][1] == "c" else ord(unescape(escape[1]))
    return f"\\U{point:08x}"
