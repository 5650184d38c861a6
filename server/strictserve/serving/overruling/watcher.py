"""Follows one answer, and picks out the engine's overrulings that touch a value.

Most of them do not: the model wanted other whitespace, another key or an earlier end. Those are dismissed from the
text alone, and cost nothing more.
"""

import re
from bisect import insort
from collections.abc import Awaitable, Callable, Sequence
from itertools import takewhile
from os.path import commonprefix

from strictserve.chat.output_format import OutputFormat
from strictserve.core import metrics
from strictserve.core.constraints import Constraint
from strictserve.core.generation import Delta, Overruled, Overruling, Prompt
from strictserve.core.value_types import Expected, TypeTable, expected_at, open_keys
from strictserve.core.watch import Watch
from strictserve.serving.answer_buffer import AnswerBuffer
from strictserve.serving.overruling.amounts import RUNAWAY_DIGITS
from strictserve.serving.overruling.case import Case, Doubt, Restart
from strictserve.serving.overruling.decimals import is_decimal, is_unparsable_amount
from strictserve.serving.overruling.documents import Document, Documents
from strictserve.serving.overruling.free_value import unescaped
from strictserve.serving.overruling.rewriter import ValueRewriter
from strictserve.serving.overruling.scanner import Text, Value
from strictserve_grammar import Vocabulary
from strictserve_grammar.analysis import Outline

# The mask's own value is awaited, since it may be right. One that runs on for this many bytes is not.
_MAX_AWAITED = 40
_DIGITS_AROUND_COMMA = re.compile(rb"\d,\d")
_STARTS_NULL = re.compile(rb"\s*(?:null|none|nil|undefined)(?!\w)", re.IGNORECASE)
_STARTS_PROSE = re.compile(rb"\s*[A-Za-z`*#<{\[]")
_LEAVES_SLOT = re.compile(rb"\s*(?:[,}\]]|\Z)")
_FOLLOWS_STRING = re.compile(rb'\s*(?:[,}\]):"]|\Z)| *\n')
_FOLLOWS_BARE = re.compile(rb' *[}\])\n"]|,(?!\d)')
_PAST_FIRST_WORD = re.compile(rb"\S\s")
_NEEDS_MENDING = re.compile(rb"[\x00-\x1f\\\"']")


def watch_for(
    tables: Sequence[TypeTable], output_format: OutputFormat, prompt: Prompt, vocabulary: Vocabulary
) -> Watch | None:
    """None where the model only picks among listed values. A CPU then computes no forbidden logit."""
    arguments = (
        [key for types in output_format.calling.types.values() for key in types] if output_format.calling else []
    )
    keys = open_keys(tables) + arguments
    if not keys and all(each.is_closed for table in tables for each in table):
        return None
    # Asking the model after every number's comma would cost a pass each time. It takes `1,250` from its input.
    text = b"".join(map(vocabulary.token_bytes, prompt.tokens))
    return Watch(keys, commas=bool(prompt.images or _DIGITS_AROUND_COMMA.search(text)))


class Watcher:
    def __init__(
        self,
        rewriter: ValueRewriter,
        output_format: OutputFormat,
        outline: Outline | None,
        types_of: Callable[[Constraint], Awaitable[Sequence[TypeTable]]],
    ) -> None:
        self._rewriter, self._format, self._outline, self._types_of = rewriter, output_format, outline, types_of
        self._documents = Documents(output_format, outline)
        self._doubts: list[Doubt] = []
        self._seen: set[int] = set()  # The slots of the values that have had their second look
        self._checked = -1  # The slot of the last value that was checked for being a suspect
        self._types: dict[Constraint, Sequence[TypeTable]] = {}
        self._overruled: dict[str, Overruled] = {}
        self._confidence: dict[str, float] = {}
        self._left_out: set[str] = set()

    def note(self, overruling: Overruling, index: int, context_length: int) -> None:
        if wanted := self._rewriter.vocabulary.text_bytes(overruling.wanted):  # An end token says nothing of a value.
            self._doubts.append(Doubt(index, context_length, overruling.wanted, wanted, overruling.share))

    def forget(self, start: int, end: int, length: int) -> None:
        """The buffer's tokens from `start` to `end` have been replaced by `length` others."""
        later = [each._replace(place=each.place + length - (end - start)) for each in self._doubts if each.place >= end]
        self._doubts = [each for each in self._doubts if each.place < start] + later

    def releasable(self, buffer: AnswerBuffer) -> int:
        """How many of the buffer's tokens no overruling can change any more."""
        prefill = len(self._format.prefill.tokens) if self._format.prefill else 0
        return max(prefill, 0 if self._doubts else buffer.token_at(self._documents.settled))

    async def read(self, buffer: AnswerBuffer, settled: int, context: list[int], is_all: bool) -> Restart | None:
        """Takes the buffer's first `settled` tokens. If it returns a restart, the answer must go on from that."""
        text = buffer.text if settled == len(buffer.tokens) else buffer.text[: buffer.offset(settled)]
        self._documents.scan(text)
        self._note_suspects(buffer, text, context, is_all)
        while self._doubts:
            doubt = self._doubts[0]
            at = buffer.offset(doubt.place)
            # A token may span a colon and a value's start, so what counts is where the two texts part.
            parting = at + len(commonprefix([doubt.wanted, bytes(text[at : at + len(doubt.wanted)])]))  # noqa: RUF071
            if parting >= len(text) and not is_all:
                return None
            rest, document = doubt.wanted[parting - at :], self._documents.at(parting)
            value = doubt.suspect or (document and self._value_at(document, text, parting, rest))
            if value and not (is_all or _is_written(value, text, parting)):
                return None
            if document and value and value.start is not None and value.slot not in self._seen:
                expected = await self._expected(document, value)
                if (
                    _may_be_garbled(expected, doubt)
                    if doubt.suspect
                    else _may_differ(expected, value, text, parting, rest)
                ):
                    case = Case(doubt, document, value, expected, parting, bytes(text), buffer, context)
                    if restart := await self._look_again(case):
                        return restart
            self._doubts.pop(0)
        return None

    def report(self, last: Delta) -> None:
        """Adds `overruled` to the answer's last delta, and the confidence of the texts that were converted."""
        if self._left_out:  # The model may have come back to a key that was left out, and given it a value.
            written = {each.pointer_to(value) for each in self._documents.found for value in each.scanner.values}
            for pointer in self._left_out & written:
                del self._overruled[pointer]
        metrics.converted_values.inc(sum(each.outcome in ("converted", "chosen") for each in self._overruled.values()))
        last.overruled = self._overruled or None
        last.confidence = self._confidence if self._confidence and last.finish_reason == "stop" else None

    def _note_suspects(self, buffer: AnswerBuffer, text: Text, context: list[int], is_all: bool) -> None:
        """Doubts the valid values that the constraint may have bent without overruling the model."""
        for document in self._documents.found:
            if not (document.may_hold_decimals or self._rewriter.watches_commas):
                continue
            unchecked = takewhile(lambda value: value.slot > self._checked, reversed(document.scanner.values))
            for value in reversed(list(unchecked)):
                written = bytes(text[value.start : value.end]) if value.start is not None else b""
                if value.end is None and (value.quote or not (is_all or len(written) > RUNAWAY_DIGITS)):
                    continue
                self._checked = value.slot
                if doubt := self._suspicion(document, value, written, buffer):
                    place = len(context) - len(buffer.tokens) + doubt.place
                    # A retraction since then would have moved the token in the context.
                    if context[place : place + 1] == [buffer.tokens[doubt.place]]:
                        insort(self._doubts, doubt._replace(context_length=place), key=lambda each: each.place)

    def _suspicion(self, document: Document, value: Value, written: bytes, buffer: AnswerBuffer) -> Doubt | None:
        vocabulary, scanner = self._rewriter.vocabulary, document.scanner
        if value.start is None or value.is_container:
            return None
        if value.quote or scanner.is_raw(value):
            string = unescaped(written.strip(value.quote), value.quote)
            if not (value.end and document.may_hold_decimals and is_unparsable_amount(string)):
                return None
            token = buffer.tokens[index := buffer.token_at(value.end - 1)]
            return Doubt(index, 0, token, vocabulary.text_bytes(token), 0, value)
        number = written.decode(errors="replace")
        if not (self._rewriter.watches_commas and (amounts := self._rewriter.prompt_amounts.garbled_as(number))):
            return None
        # A space that stands alone before the digits belongs to the quote's token.
        index = buffer.token_at(value.start - (buffer.text[value.start - 1 : value.start] == b" "))
        wanted = bytes(buffer.text[buffer.offset(index) : value.start]) + scanner.notation.quotes[0]
        tokens = vocabulary.encode(wanted)
        return Doubt(index, 0, tokens[0], wanted, 0, value, amounts) if len(tokens) == 1 else None

    def _value_at(self, document: Document, text: Text, parting: int, rest: bytes) -> Value | None:
        """The value that would have been another, had the model written `rest` at this place."""
        if not rest:
            return None
        earlier = (value for value in reversed(document.scanner.values) if value.slot <= parting)
        value = next(earlier, None)
        if rest[:1].isdigit() and text[parting - 2 : parting - 1].isdigit() and text[parting - 1 : parting] == b",":
            value = next((each for each in (value, next(earlier, None)) if each and each.end == parting - 1), value)
            if value and value.end == parting - 1:
                return value
        if value is None or (value.end is not None and parting > value.end):
            return None
        if value.start is None or parting <= value.start:
            return None if _LEAVES_SLOT.match(rest) else value
        if value.is_container:
            return None
        if parting != value.end:
            return value
        if document.scanner.is_raw(value):
            return None if rest.startswith(document.scanner.notation.raw_end[:1]) else value
        if value.quote:
            return None if _FOLLOWS_STRING.match(rest) else value
        is_digit_and_comma = self._rewriter.watches_commas and rest == b"," and text[parting - 1 : parting].isdigit()
        return None if _FOLLOWS_BARE.match(rest) and not is_digit_and_comma else value

    async def _expected(self, document: Document, value: Value) -> Expected:
        if document.constraint not in self._types:
            self._types[document.constraint] = await self._types_of(document.constraint)
        return expected_at(self._types[document.constraint], value.path)

    async def _look_again(self, case: Case) -> Restart | None:
        result = await self._rewriter.rewrite(case)
        pointer = case.pointer
        if result.is_settled:
            self._seen.add(case.value.slot)
        if result.overruled:
            self._overruled[pointer] = result.overruled
            (self._left_out.add if result.is_left_out else self._left_out.discard)(pointer)
        if result.confidence is not None:
            self._confidence[pointer] = result.confidence
        if result.restart:
            self._documents, self._doubts, self._seen = Documents(self._format, self._outline), [], set()
            self._checked = case.value.slot
        return result.restart


def _is_written(value: Value, text: Text, parting: int) -> bool:
    has_ended = value.end is not None and value.end < len(text)
    return has_ended or (value.start is not None and len(text) - parting > _MAX_AWAITED)


def _may_be_garbled(expected: Expected, doubt: Doubt) -> bool:
    return not expected.is_closed if doubt.amounts else is_decimal(expected)


def _may_differ(expected: Expected, value: Value, text: Text, parting: int, rest: bytes) -> bool:
    """Whether the overruling is worth the passes that it takes to hear the model out."""
    assert value.start is not None
    if expected.is_closed and not value.is_container:
        return False
    if parting <= value.start:
        if _STARTS_NULL.match(rest):
            return True
        # A container's members get their own look. Before a lone value, the model may want prose or a wrapper.
        if value.is_container or (not value.path and _STARTS_PROSE.match(rest)):
            return False
        return "verbatim" not in expected.kinds
    if "verbatim" in expected.kinds:
        # Its mask is meant to overrule the model. The first word says whether the model invented the value, though,
        # and the engine can take one back only by making it null.
        is_in_first_word = not _PAST_FIRST_WORD.search(text, value.start, parting)
        return expected.is_optional and "null" not in expected.kinds and is_in_first_word
    # A free string is cut only by a token budget, which `closed_early` reports.
    is_inside_free_string = "free" in expected.kinds and value.quote and parting != value.end
    return not is_inside_free_string or bool(_NEEDS_MENDING.search(text[parting - 5 : parting] + rest))
