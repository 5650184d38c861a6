"""Rewrites JSON as it is written into the layout of `json.dumps(value, ensure_ascii=False)`.

Numbers stay as they are, but for whole ones like `5e6`, which typed clients cannot read as integers. Text in that
layout passes unchanged, and nothing is held back but an unfinished escape or exponent.
"""

import json
import re
from typing import Protocol

from strictserve_grammar import ConstraintError
from strictserve_grammar.analysis import Outline, OutlineState

_SPACE = " \t\r\n"
_SCALAR = frozenset("0123456789+-.Eeaflnrstu")
_UNFINISHED_ESCAPE = re.compile(r"\\(u[dD][89abAB]..\\?|(u[dD][89abAB]..\\)?u.{0,3})?")
_INTEGER = re.compile(r"-?[1-9][0-9]*")
_EXPONENT = re.compile(r"[eE]\+?[0-9]{1,5}")
_LARGEST_EXPANDED = 10**22
_MAX_OPEN_DOCUMENTS = 64


class Rewriter(Protocol):
    def rewrite(self, more: str) -> str: ...

    def finish(self) -> str:
        """What was held back of a number, once the text has ended."""


class JsonRewriter:
    """For one document, which may stand in a code fence. `is_broken` is set by some text that is no JSON, not all."""

    def __init__(self, start: int = 0, is_embedded: bool = False) -> None:
        self._is_embedded, self.start = is_embedded, start
        """In a longer text, the byte at which the document starts."""
        self.has_ended = self.is_broken = False
        self.escape = ""
        """The escape that is being read."""
        self.exponent = ""
        """The exponent that is being read, if it follows plain digits."""
        self._scalar = ""
        self._depth = 0
        self._in_string = self._in_fence = self._owes_space = False

    @property
    def may_end(self) -> bool:
        return self.has_ended or (bool(self._scalar) and not self._depth)

    def rewrite(self, more: str) -> str:
        return "".join([self._inside_string(each) if self._in_string else self._outside(each) for each in more])

    def finish(self) -> str:
        digits, exponent, self.exponent = self._scalar, self.exponent, ""
        self._scalar += exponent
        if not _EXPONENT.fullmatch(exponent) or abs(number := float(digits + exponent)) >= _LARGEST_EXPANDED:
            return exponent
        zeros = "0" * int(exponent[1:])
        # The schema may ask for a float here, so the value must stay the same for a client that reads it as one.
        return zeros if int(digits + zeros) == number and digits + exponent != repr(number) else exponent

    def _outside(self, character: str) -> str:
        if self.exponent and character not in "+0123456789":
            return self.finish() + self._outside(character)
        if self.exponent or (character in "eE" and self._may_hold_exponent()):
            self.exponent += character
            return ""
        if self._in_fence or character == "`":
            self.is_broken |= bool(self._depth) or bool(self._scalar)
            self._in_fence = character != "\n"
            return ""
        space, self._owes_space = " " * self._owes_space, character in ",:"
        follows_scalar, self._scalar = bool(self._scalar), self._scalar + character if character in _SCALAR else ""
        if self._scalar:
            return space + character
        self.is_broken |= character not in (_SPACE + '{}[]",:' if self._depth else "" if follows_scalar else '{["')
        if character in _SPACE:
            return space
        self._in_string = character == '"'
        self._depth += (character in "{[") - (character in "}]")
        self.has_ended |= character in "}]" and not self._depth
        return space + character

    def _may_hold_exponent(self) -> bool:
        # In a longer text, a lone number has no closing mark, so what looks like its exponent may be other text.
        return (self._depth > 0 or not self._is_embedded) and bool(_INTEGER.fullmatch(self._scalar))

    def _inside_string(self, character: str) -> str:
        if self.escape or character == "\\":
            return self._inside_escape(character)
        if character == '"':
            self._in_string, self.has_ended = False, not self._depth
        return character

    def _inside_escape(self, character: str) -> str:
        self.escape += character
        if _UNFINISHED_ESCAPE.fullmatch(self.escape):
            return ""
        escape, self.escape = self.escape, ""
        try:
            spelled = json.loads(f'"{escape}"')
            spelled.encode()
        except ValueError:  # No grammar of ours allows it, so it is left for the last check.
            return escape[:-1] + self._inside_string(character)
        return json.dumps(spelled, ensure_ascii=False)[1:-1]


class EmbeddedRewriter:
    """For the documents in a template or a structural tag.

    It follows every way to read the text, and rewrites only while a single document is the one way left. Text that
    may yet turn out to belong to a regex or to free text must stay as it is.
    """

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._documents: list[tuple[JsonRewriter, OutlineState]] = []
        self._rewriting: JsonRewriter | None = None
        self._length = 0
        self._enter(outline.start)

    @property
    def document_start(self) -> int | None:
        """The byte at which the open document starts, if the text can be nothing else."""
        return self._documents[0][0].start if not self._state and len(self._documents) == 1 else None

    def rewrite(self, more: str) -> str:
        return "".join(map(self._read, more))

    def finish(self) -> str:
        return self._rewriting.finish() if self._rewriting else ""

    def _read(self, character: str) -> str:
        self._length += len(character.encode())
        try:
            state = self._outline.step(self._state, character)
        except ConstraintError:  # With no reading left, the rest passes as it is.
            state, self._documents = OutlineState(), []
        was_holding = {document for document, _ in self._documents if document.escape or document.exponent}
        readings = [(document, then, document.rewrite(character)) for document, then in self._documents]
        readings = [reading for reading in readings if not reading[0].is_broken]
        text = character
        if len(readings) == 1 and not state:
            document, _, rewritten = readings[0]
            if document is self._rewriting or document not in was_holding:
                self._rewriting, text = document, rewritten
        self._documents = [(document, then) for document, then, _ in readings if not document.has_ended]
        self._enter(state.union(*(then for document, then, _ in readings if document.may_end)))
        return text

    def _enter(self, state: OutlineState) -> None:
        self._state, then = self._outline.split(state)
        if then:
            self._documents.append((JsonRewriter(self._length, is_embedded=True), then))
        if len(self._documents) > _MAX_OPEN_DOCUMENTS:
            self._state, self._documents = OutlineState(), []
