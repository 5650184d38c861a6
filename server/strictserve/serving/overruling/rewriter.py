"""Takes a second look at one value: the model writes it freely, and a reading of that takes the mask's value's place.

The grammar must admit a reading like any other tokens, so no reading can make an answer invalid or overrun its budget.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Literal, NamedTuple

from strictserve.core.conventions import Conventions
from strictserve.core.generation import EngineRequest, GrammarEnding, Overruled
from strictserve.core.value_types import STRING_KINDS, Expected, folded
from strictserve.readings.context import Basis
from strictserve.serving.grammar_service import GrammarService
from strictserve.serving.overruling.amounts import PromptAmounts, copied_amount
from strictserve.serving.overruling.asking import Asker
from strictserve.serving.overruling.case import Case, Restart, Result
from strictserve.serving.overruling.edits import Edit, Editor
from strictserve.serving.overruling.free_value import FreeValue, find_free_value, mended
from strictserve.serving.value_spans import ValueSpan
from strictserve.workers.pool import Overrun, WorkerPool
from strictserve.workers.reading import ContinuationChecker, ValueReader, encode
from strictserve_grammar import ConstraintError

if TYPE_CHECKING:
    from strictserve.engine.client import Engine

# The mask's value gives way to null only if the mask removed this much probability. Below it the model was torn.
_SURE_SHARE = 0.9
# How far the model may write with no mask. Only a string that is open when it is overruled may take longer.
_VALUE_TOKENS, _STRING_TOKENS = 48, 256
# For one answer, the model writes freely at most this many times its token limit. Keys that are left out use up none
# of that limit, so a schema with hundreds of them could otherwise keep a short request running for minutes.
_FREE_TOKENS_A_TOKEN = 2
# Of more readings than this, such as every year, only some are tried on the grammar before the model chooses.
_MAX_TRIED = 48
# For the punctuation after a value, and the end token.
_SPARE_TOKENS = 16
# A small model that is shown the schema often starts to copy it where a value belongs.
_ECHOES_SCHEMA = re.compile(rb'\{\s*"(?:type|anyOf|enum|title|description|\$ref)"')
# Two words that share fewer letters, such as "No" and "Non-GMO", are not taken for forms of one word.
_LEAST_SAME_START = 3
_MAX_PROMPT_CHARACTERS = 50_000


class _Option(NamedTuple):
    """One form of the model's text, or one way to do without it."""

    kind: Literal["bare", "string", "mended", "left out"]
    values: Sequence[str]
    basis: Basis = Basis.TEXT
    is_dropped: bool = False


class ValueRewriter:
    """For one answer."""

    def __init__(
        self,
        engine: "Engine",
        grammars: GrammarService,
        pool: WorkerPool,
        request: EngineRequest,
        conventions: Conventions,
        prefill_tokens: int,
    ) -> None:
        assert isinstance(request.ending, GrammarEnding) and request.ending.watch
        self.vocabulary, self.watches_commas = engine.vocabulary, request.ending.watch.commas
        self._pool, self._request, self._ending, self._conventions = pool, request, request.ending, conventions
        self._asker, self._prefill_tokens = Asker(engine, grammars, request), prefill_tokens
        self._times_left_out = Counter[str]()
        self._free_tokens_left = _FREE_TOKENS_A_TOKEN * request.max_tokens + _VALUE_TOKENS

    async def rewrite(self, case: Case) -> Result:
        if await self._is_cut_by_budget(case):
            return Result(is_settled=False)
        meant, tokens = await self._hear(case)
        self._free_tokens_left -= len(tokens)
        if self._free_tokens_left < 0:  # The text may be cut, so it is reported and not read.
            return Result(None if case.doubt.suspect else Overruled(meant.string, "replaced"))
        editor = Editor(case.text, case.document.scanner, case.value, meant)
        is_after_value = case.value.end is not None and case.parting >= case.value.end
        if not (meant.content or meant.quote) or (is_after_value and case.value.quote and not meant.is_whole):
            return Result(is_settled=False)
        if meant.is_container and _ECHOES_SCHEMA.match(meant.content):  # That says nothing of the value.
            return Result(is_settled=False)
        if _is_same_text(meant, editor, case) and not case.doubt.suspect:
            confidence = None if is_after_value else await self._confidence(case, meant, tokens, editor)
            return Result(confidence=confidence, is_settled=False)
        if "verbatim" in case.expected.kinds and not meant.is_null and _is_same_quote(meant.string, editor.written):
            return Result()
        text, result = copied_amount(meant.string, case.doubt.amounts) if case.doubt.amounts else meant.string, None
        if text is None:  # The model writes the bare digits even between quotes, as it would for a sum in cents.
            return Result(is_settled=False)
        # A reading that is too costly to try is as good as none. A lost worker, though, fails the request.
        with suppress(ConstraintError, Overrun):
            result = await self._apply(case, meant, editor, await self._options(case, meant, editor, text), text)
        if result is None:
            # If the model was overruled at the value's start, it may still say something readable under the mask.
            overruled = None if case.doubt.suspect else Overruled(text, "replaced")
            return Result(overruled, is_settled=case.parting > (case.value.start or 0))
        if not (result.overruled and result.overruled.outcome == "dropped"):
            result.confidence = await self._confidence(case, meant, tokens, editor)
        return result

    async def _is_cut_by_budget(self, case: Case) -> bool:
        """Whether only the token limit ended a string. `closed_early` reports that, and no more of it would fit."""
        value, doubt = case.value, case.doubt
        if not (self._ending.budget and value.quote) or doubt.suspect or case.parting <= (value.start or 0):
            return False
        ending = replace(self._ending, opening=tuple(case.buffer.tokens[: doubt.place]), budget=None)
        with suppress(ConstraintError, Overrun):
            return bool(await self._pool.call(ContinuationChecker, ending, [[[(doubt.wanted, False)]]], False))
        return False

    async def _hear(self, case: Case) -> tuple[FreeValue, list[int]]:
        doubt, value, notation = case.doubt, case.value, case.document.scanner.notation
        at = case.buffer.offset(doubt.place)
        before, skipped = case.text[value.slot : at], max(0, value.slot - at)
        assert value.start is not None
        limit = _VALUE_TOKENS
        if case.parting > value.start and (value.quote or case.document.scanner.is_raw(value)):
            is_open = "free" in case.expected.kinds and case.parting != value.end
            limit = max(limit, self._request.max_tokens - doubt.place) if is_open else _STRING_TOKENS

        def find(text: bytes, is_all: bool) -> FreeValue | None:
            return find_free_value(before + text[skipped:], value, notation, is_all)

        limit = min(limit, self._free_tokens_left)
        return await self._asker.free_value(case.context_before(doubt.place), doubt.token, limit, find)

    async def _options(self, case: Case, meant: FreeValue, editor: Editor, text: str) -> list[_Option]:
        """In the order in which they are tried."""
        kinds, written = case.expected.kinds, editor.written or ""
        if case.doubt.suspect:
            return await self._readings(text, Expected(frozenset(["number"])))
        if meant.is_null:
            return [_Option("bare", ["null"]), *self._leaving_out(case, Basis.TEXT)]
        if "verbatim" in kinds:
            return [_Option("string", _spellings(text, self._ending.sources)), *self._leaving_out(case, Basis.GUESS)]
        options, wrote_string = [], bool(case.value.quote or editor.is_raw)
        if meant.is_whole and not meant.is_container:
            if meant.quote and kinds & STRING_KINDS:
                options.append(
                    _Option("mended", [meant.string], Basis.GUESS if meant.has_mixed_backslashes else Basis.TEXT)
                )
            if kinds & {"boolean", "number", "listed", "patterned"}:
                options += await self._readings(text, case.expected)
            # Where the mask wrote null, a bare word is more likely "unknown" than a value. A zip code is a value.
            if "free" in kinds and not wrote_string and (written != "null" or any(map(str.isdigit, meant.string))):
                options.append(_Option("string", [meant.string]))
        # A string that was only cut short, or completed to an enum's member, is worth more than null.
        is_part = wrote_string and folded(written) and folded(written) in folded(meant.string)
        is_completed = "listed" in kinds and folded(meant.string) and folded(written).startswith(folded(meant.string))
        has_value = is_part or is_completed or (wrote_string and ("free" in kinds or meant.is_container))
        if (case.doubt.share >= _SURE_SHARE and not has_value) or (written == "null" and not case.value.quote):
            options += [_Option("bare", ["null"], Basis.GUESS, is_dropped=True), *self._leaving_out(case, Basis.GUESS)]
        return options

    async def _readings(self, text: str, expected: Expected) -> list[_Option]:
        forms = await self._pool.call(ValueReader, text, expected, self._conventions, self._prompt_texts)
        return [_Option(kind, *readings) for kind, readings in forms]

    def _leaving_out(self, case: Case, basis: Basis) -> list[_Option]:
        # A third time means that the grammar keeps bringing the model back to this key.
        may_leave_out = case.expected.is_optional and self._times_left_out[case.pointer] < 2
        return [_Option("left out", [""], basis, is_dropped=True)] * may_leave_out

    async def _apply(
        self, case: Case, meant: FreeValue, editor: Editor, options: list[_Option], text: str
    ) -> Result | None:
        """The first option that the grammar admits."""
        tried = [option._replace(values=option.values[:: 1 + len(option.values) // _MAX_TRIED]) for option in options]
        number, restarts = await self._admitted(case, meant, editor, tried)
        if not restarts:
            return None
        option = options[number]
        values = list(restarts) if tried[number].values == option.values else option.values
        outcome: Literal["converted", "chosen"] = "converted" if option.basis is Basis.TEXT else "chosen"
        overruled = Overruled(text, "dropped" if option.is_dropped else outcome, option.basis <= Basis.REQUEST)
        is_same_type = editor.is_raw or (option.kind == "bare") != bool(case.value.quote)
        is_written = any(_is_same(editor.written, each, is_number=option.kind == "bare") for each in values)
        # A model that was kept from writing a unit may pad its number with zeros, and go on to other digits.
        is_padded = option.kind == "bare" and len(editor.written or "") > max(map(len, (text, *values)))
        if option.kind != "left out" and is_same_type and is_written and not is_padded:
            # The mask's value is right, or is the model's own choice among the readings.
            return Result(None if overruled.outcome == "converted" else overruled)
        value = values[await self._choose(case, editor, option, values)] if len(values) > 1 else values[0]
        if value not in restarts:
            _, restarts = await self._admitted(case, meant, editor, [option._replace(values=[value])])
        if value not in restarts:
            return None
        self._times_left_out[case.pointer] += option.kind == "left out"
        # A model that wanted another key, say, was kept from ending a valid value. The reply now has just its text.
        is_own_text = mended(meant.content, meant.quote) == meant.content if meant.quote else option.kind == "bare"
        if is_own_text and value == text and not option.is_dropped and (option.kind != "bare") == bool(meant.quote):
            return Result(restart=restarts[value])
        return Result(overruled, restarts[value], is_left_out=option.kind == "left out")

    async def _admitted(
        self, case: Case, meant: FreeValue, editor: Editor, options: list[_Option]
    ) -> tuple[int, dict[str, Restart]]:
        """The number of the first option that has values which the grammar admits, and how to go on from each."""
        buffer, fixed = case.buffer, max(case.buffer.released, self._prefill_tokens)
        groups = [
            [
                [edit for edit in self._edits(case, editor, option, value) if edit.cut >= buffer.offset(fixed)]
                for value in option.values
            ]
            for option in options
        ]
        if not (cuts := [edit.cut for group in groups for edits in group for edit in edits]):
            return 0, {}
        # The token before the cut is written anew, since it may merge with what follows. A marker cannot.
        kept = buffer.token_at(max(0, min(cuts) - 1))
        kept = max(fixed, kept + (not self.vocabulary.token_bytes(buffer.tokens[kept])))
        lead = case.text[buffer.offset(kept) :]
        texts = [
            [[(lead[: edit.cut - buffer.offset(kept)] + edit.text, edit.is_last) for edit in edits] for edits in group]
            for group in groups
        ]
        # The model's own text may be longer than the answer's, and the context must still hold the whole budget.
        room = self._asker.room(self._shown(case, meant, b"")) - self._ending.max_retracted - _SPARE_TOKENS
        budget = self._ending.budget and min(self._ending.budget, kept + room)
        ending = replace(self._ending, opening=tuple(buffer.tokens[:kept]), budget=budget)
        number, restarts = 0, {}
        for number, index, variant, tokens in await self._pool.call(
            ContinuationChecker, ending, texts, _is_keyed(case)
        ):
            edit = groups[number][index][variant]
            shown = self._shown(case, meant, edit.after)
            limit = self._request.max_tokens + (edit.is_last or budget is not None)
            if kept + len(tokens) < limit and self._asker.room(shown) > 0:
                restarts[options[number].values[index]] = Restart(kept, tokens, tuple(shown), budget)
        return number, restarts

    def _edits(self, case: Case, editor: Editor, option: _Option, value: str) -> list[Edit]:
        if option.kind == "left out":
            return editor.without_key(must_close=bool(self._times_left_out[case.pointer]))
        if option.kind == "mended":
            return editor.mended_string()
        return editor.bare(value) if option.kind == "bare" else editor.string(value)

    def _shown(self, case: Case, meant: FreeValue, after: bytes) -> list[int]:
        """The model goes on from its own text. Shown a reading, it would convert the next value by itself, unseen."""
        index = case.first_index
        text = case.text[case.buffer.offset(index) : case.value.slot] + meant.text[: meant.end] + after
        return case.context_before(index) + encode(self.vocabulary, text, _is_keyed(case))

    async def _choose(self, case: Case, editor: Editor, option: _Option, values: Sequence[str]) -> int:
        index, quote = case.first_index, editor.quote if option.kind == "string" else b""
        lead = encode(self.vocabulary, case.text[case.buffer.offset(index) : case.value.start] + quote, _is_keyed(case))
        # The lead's last token may merge with a value's first character, so the model writes that one too.
        start = self.vocabulary.token_bytes(lead[-1]) if lead else b""
        start = start if start.isascii() else b""
        end = quote[:1] or editor.separator  # Without it, 5 would be only the start of 5000.
        context = case.context_before(index) + (lead[:-1] if start else lead)
        return await self._asker.choice(context, [start.decode() + value + end.decode("latin-1") for value in values])

    async def _confidence(self, case: Case, meant: FreeValue, tokens: list[int], editor: Editor) -> float | None:
        index = case.first_index
        shift = case.value.slot - case.buffer.offset(index)
        ending: Literal["own", "delimiter", "any"] = "any" if editor.is_raw else "own"
        if ending == "own" and meant.content[-1:].isdigit() and not meant.quote:
            ending = "delimiter"
        span = ValueSpan(
            case.pointer, meant.string if meant.quote else None, meant.start + shift, meant.end + shift, ending
        )
        written = case.buffer.tokens[index : case.doubt.place] + tokens
        return await self._asker.confidence(case.context_before(index), written, span)

    @cached_property
    def prompt_amounts(self) -> PromptAmounts:
        return PromptAmounts(self._prompt_texts[-1])

    @cached_property
    def _prompt_texts(self) -> tuple[str, ...]:
        prompt = self._request.prompt
        whole = b"".join(self.vocabulary.token_bytes(token) or b"\n" for token in prompt.tokens)
        texts = ("\n".join(prompt.source_texts), whole.decode(errors="replace"))
        return tuple(text[-_MAX_PROMPT_CHARACTERS:] for text in texts)


def _is_keyed(case: Case) -> bool:
    return case.document.scanner.notation.syntax is not None


def _is_same_text(meant: FreeValue, editor: Editor, case: Case) -> bool:
    """Whether the mask changed no more than the quotes or brackets around the value."""
    if meant.is_null:
        return editor.written in ("null", "None") and not case.value.quote
    string = meant.string.strip("[]\"' \n") if meant.is_container else meant.string
    return meant.is_whole and string == editor.written


def _spellings(text: str, sources: Sequence[str]) -> list[str]:
    """The text as the sources have it, in any letter case."""
    pattern = re.compile(re.escape(text), re.IGNORECASE)
    found = (match[0] for source in sources if text for match in pattern.finditer(source))
    return list(dict.fromkeys(islice(found, _MAX_TRIED)))


def _is_same_quote(meant: str, written: str | None) -> bool:
    """Whether a verbatim string's mask led the model to what it meant, in the source's own case and extent."""
    shorter, longer = sorted((folded(meant), folded(written or "")), key=len)
    return shorter == longer or (len(shorter) >= _LEAST_SAME_START and longer.startswith(shorter))


def _is_same(written: str | None, reading: str, is_number: bool) -> bool:
    if is_number and written is not None:
        with suppress(ArithmeticError):
            return Decimal(written) == Decimal(reading)
    return written is not None and written.replace("+00:00", "Z") == reading.replace("+00:00", "Z")
