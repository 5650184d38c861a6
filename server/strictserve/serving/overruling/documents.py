"""Finds the documents in an answer: its JSON content, each call's arguments, and the JSON in a template or a tag."""

import codecs
from dataclasses import dataclass
from functools import cached_property, reduce

from strictserve.chat.output_format import OutputFormat
from strictserve.chat.reasoning.thinking import ThinkingReader
from strictserve.chat.tools.reader import CallReader
from strictserve.core.constraints import Constraint
from strictserve.core.pointers import child
from strictserve.serving.json_layout import EmbeddedRewriter
from strictserve.serving.overruling.decimals import may_hold_decimals
from strictserve.serving.overruling.scanner import DocumentScanner, Notation, Text, Value
from strictserve_grammar.analysis import Outline

# A string longer than this is no date or amount. It can only be mended at its end, so the rest may be streamed.
_LONGEST_HELD_STRING = 48
# The mask can overrule a value up to this many bytes after its end: at the comma, and at a digit after the comma.
_AFTERMATH = 2


@dataclass
class Document:
    start: int
    scanner: DocumentScanner
    constraint: Constraint
    """The one whose schemas hold its types."""
    pointer: str

    @cached_property
    def may_hold_decimals(self) -> bool:
        return may_hold_decimals(self.constraint)

    def pointer_to(self, value: Value) -> str:
        return reduce(child, value.path, self.pointer)


class Documents:
    """It reads the answer ahead of the output parser, which sees only the text that has been released."""

    def __init__(self, output_format: OutputFormat, outline: Outline | None) -> None:
        self.found: list[Document] = []
        self._format, calling = output_format, output_format.calling
        self._thinking = ThinkingReader(output_format.thinking) if output_format.thinking else None
        self._calls = CallReader(calling, text_is_free=output_format.content is None) if calling else None
        self._embedded = EmbeddedRewriter(outline) if outline else None
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._length = 0

    def scan(self, text: Text) -> None:
        """Takes the whole answer so far."""
        scanned = max(0, len(self.found) - 1)
        if self._calls or self._embedded or not self.found:
            self._find_starts(self._decoder.decode(text[self._length :]))
        self._length = len(text)
        for document in self.found[scanned:]:
            document.scanner.scan(text)

    def at(self, offset: int) -> Document | None:
        return next((each for each in reversed(self.found) if each.start <= offset), None)

    @property
    def settled(self) -> int:
        """The offset before which no later overruling can change the text."""
        if not self.found:
            return self._length
        scanner = self.found[-1].scanner
        settled = self._length if scanner.has_ended else min(scanner.at, self._length)
        for value in reversed(scanner.values):
            if value.end is not None and value.end + _AFTERMATH <= self._length:
                break
            end = self._length if value.end is None else value.end
            is_long = (value.quote or scanner.is_raw(value)) and end - value.slot > _LONGEST_HELD_STRING
            # The end may hold an unfinished escape, or a quote that was meant as a part of the string.
            settled = min(settled, end - len(rb"\u0000") if is_long else value.member_start)
        return settled

    def _find_starts(self, more: str) -> None:
        content, calling, start = self._format.content, self._format.calling, 0
        if self._thinking:
            more, start = self._thinking.read(more, is_all=False)[1], self._thinking.answer_offset
            if not self._thinking.is_over:
                return
        if self._calls and calling:
            more, pieces = self._calls.read(more, is_all=False)
            for call in (piece.call for piece in pieces if piece.is_first and not piece.call.is_custom):
                schema = next(tool.input for tool in calling.tool_config.callable if tool.name == call.name)
                assert schema
                notation = Notation(calling.call_format.keyed, calling.types.get(call.name))
                self._add(start + self._calls.input_offsets[call.index], schema, f"/tool_calls/{call.index}", notation)
            start += len(calling.call_format.wrapping.opening.encode())
        if content and self._embedded:
            for character in more:
                self._embedded.rewrite(character)
                opened = self._embedded.document_start
                if opened is not None and not (self.found and self.found[-1].start == start + opened):
                    self._add(start + opened, content, f"/documents/{len(self.found)}")
        elif content and content.kind == "json_schema" and more and not self.found:
            self._add(start, content, "")

    def _add(self, start: int, constraint: Constraint, pointer: str, notation: Notation | None = None) -> None:
        self.found.append(Document(start, DocumentScanner(start, notation or Notation()), constraint, pointer))
