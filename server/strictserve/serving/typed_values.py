"""Keeps a date, a time or an amount from being garbled by its type.

A model that means to copy "14 July 2019" writes "14", and the mask of a date makes 1479-07-14 of it. So such a value
is held back while the model writes it once more as a free string. If that says something else, the answer starts again
from the value's place with the conversion. The grammar has to admit that like any other tokens, so the answer is valid.
"""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

import regex

from strictserve.core import metrics
from strictserve.core.constraints import Constraint
from strictserve.core.generation import Delta, EngineRequest, FreeEnding, GrammarEnding, Sampling
from strictserve.serving.held_answer import HeldAnswer
from strictserve.serving.retraction import generate_retracting
from strictserve.workers.converting import NO_YEAR, ValueConverter, ValueType
from strictserve.workers.pool import Overrun, WorkerPool
from strictserve_grammar import ConstraintError

if TYPE_CHECKING:
    from strictserve.engine.client import Engine

# Values are known by their looks. Where such a string was free after all, the model just writes the same again.
_MAY_HOLD_DATES = regex.compile(r'"format\W+(date|time)|"pattern\\?"')
_MAY_HOLD_NUMBERS = regex.compile(r'"(number|integer)\\?"')
_DATE_OR_TIME = rb'(?<=")(?:\d{4}-\d\d-\d\d(?:T[\d:.Z+-]{5,32})?|\d\d:\d\d[\d:.Z+-]{0,24})(?=")'
_NUMBER = rb'(?<=(?:^|[^\\]": ?)-?)\d{1,20}(?:\.\d{1,20})?(?=[^\d.eE])'
_AMOUNT = regex.compile(r"(?<![\d.,])\d{1,15}(?:[.,]\d{1,15}|[ '’\u00a0\u202f]\d{3}){1,8}(?!\d)")
_PLAIN_NUMBER = regex.compile(r"\d+\.\d+")
_FLOAT_NOISE = regex.compile(r"\d+\.\d{13,}")
_OFFSET = regex.compile(r"[+-]\d\d:\d\d$")
_FREE_TOKENS = 32
# Each costs a few passes, so a model that writes the type's form by itself is not asked about every row of a table.
_MAX_IDLE_PROBES = 4


class TypedValues:
    def __init__(self, engine: "Engine", pool: WorkerPool) -> None:
        self._engine = engine
        self._pool = pool

    def generate(
        self, request: EngineRequest, constraint: Constraint | None, is_in_json: Callable[[], bool]
    ) -> AsyncGenerator[Delta]:
        """As the engine's own. `is_in_json` speaks of the text that follows the deltas given so far."""
        if constraint and constraint.kind in ("json_schema", "template", "structural_tag"):
            has_dates, has_numbers = (each.search(constraint.schema) for each in (_MAY_HOLD_DATES, _MAY_HOLD_NUMBERS))
            if has_dates or has_numbers:
                converter = _Converter(self._engine, self._pool, request)
                patterns = [_DATE_OR_TIME] * bool(has_dates) + [_NUMBER] * bool(has_numbers and converter.amounts)
                if patterns:
                    return self._watch(request, regex.compile(b"|".join(patterns)), converter, is_in_json)
        return generate_retracting(self._engine, request)

    async def _watch(
        self,
        request: EngineRequest,
        values: "regex.Pattern[bytes]",
        converter: "_Converter",
        is_in_json: Callable[[], bool],
    ) -> AsyncGenerator[Delta]:
        assert isinstance(request.ending, GrammarEnding)
        answer, ending = HeldAnswer(self._engine.vocabulary), request.ending
        seen = answer.start_again(list(ending.opening))  # An opening is the grammar's text, or the caller's.
        while True:
            opening = None
            async with aclosing(generate_retracting(self._engine, request)) as deltas:
                async for delta in deltas:
                    answer.add(delta)
                    text = answer.text + b" " if delta.finish_reason == "stop" else answer.text  # Ends a lone number.
                    while (value := values.search(text, seen, partial=True)) and not value.partial:
                        for before in answer.release(value.start()):
                            yield before
                        seen = value.end()
                        if is_in_json() and (opening := await converter.opening(answer, *value.span())):
                            break
                    if opening:
                        break
                    seen = value.start() if value else len(answer.text)
                    for ready in answer.release(None if delta.finish_reason else seen):
                        yield ready
            if not opening:
                return
            metrics.converted_values.inc()
            request = replace(request, ending=replace(ending, opening=tuple(opening)))
            seen = answer.start_again(opening)


class _Converter:
    """Finds what one answer's model meant by a value."""

    def __init__(self, engine: "Engine", pool: WorkerPool, request: EngineRequest) -> None:
        self._engine, self._pool, self._request = engine, pool, request
        self._prompt = b"".join(map(engine.vocabulary.token_bytes, request.prompt.tokens)).decode(errors="replace")
        self.amounts = {each for each in _AMOUNT.findall(self._prompt) if not _PLAIN_NUMBER.fullmatch(each)}
        """Those in the prompt that JSON cannot copy."""
        self._idle_probes = 0

    async def opening(self, answer: HeldAnswer, start: int, end: int) -> list[int] | None:
        """The tokens to start again with, or None if the value between these bytes stays."""
        if self._idle_probes == _MAX_IDLE_PROBES:
            return None
        written, is_string = answer.text[start:end].decode(), answer.text[start - 1 : start] == b'"'
        with suppress(ConstraintError, Overrun):  # The value as it stands is valid.
            meant = await (self._moments if is_string else self._amounts)(answer, start, written)
            # Or the model could add digits to a number.
            closing = b"" if is_string else answer.rest_of_token(end)
            openings = [answer.with_text_at(start, value.encode() + closing, keep_released=True) for value in meant]
            if openings := [opening for opening in openings if await self._fits(opening)]:
                self._idle_probes = 0
                return await self._likeliest(openings) if is_string else openings[0]
        return None

    async def _moments(self, answer: HeldAnswer, start: int, written: str) -> list[str]:
        if written in self._prompt:
            return []
        value_type: ValueType = "time" if written[2] == ":" else "date-time" if "T" in written else "date"
        text = await self._free_string(answer.with_text_at(start, b""), _own_form(value_type, written))
        if text is None or text == written:
            return []
        meant = [
            _as_full_as(written, each) for each in await self._pool.call(ValueConverter, "readings", value_type, text)
        ]
        if meant and meant[0].startswith(NO_YEAR):  # The schema wants one, so it is for the model to say.
            year = "20" + (await self._free_text(answer.with_text_at(start, b"20"), r"\d\d|\D"))[:2]
            meant = [each.replace(NO_YEAR, year) for each in meant]
        return [] if any(map(written.startswith, meant)) else meant

    async def _amounts(self, answer: HeldAnswer, start: int, written: str) -> list[str]:
        """A mask makes 1250 or 12 of 12,50, so an amount is in question if the two agree up to its first separator."""
        if not (amounts := {amount for amount in self.amounts if written.startswith(regex.split(r"\D", amount)[0])}):
            return []
        start -= answer.text[start - 1 : start] == b"-"
        text = await self._free_string(answer.with_text_at(start, b'"')) or ""
        text = _FLOAT_NOISE.sub(lambda number: f"{float(number[0]):.12g}", text)
        if len(stated := _AMOUNT.findall(text)) != 1:
            return []
        # Knowing that a number is wanted, a model may change the separators as it copies, so the digits decide.
        copied = [each for each in amounts if _digits(each) == _digits(text)]
        if len(copied := stated if stated[0] in copied else copied) != 1:
            return []
        meant: list[str] = await self._pool.call(ValueConverter, "readings", "number", copied[0])
        return [] if float(written) in map(float, meant) else meant

    async def _free_string(self, tokens: list[int], own_form: str = "(?!)") -> str | None:
        self._idle_probes += 1
        text = await self._free_text(tokens, f'{own_form}|[^"]*"')
        with suppress(ValueError):
            string: str = json.JSONDecoder().raw_decode(f'"{text}')[0]
            return None if regex.match(own_form, text) else string
        return None

    async def _free_text(self, tokens: list[int], enough: str) -> str:
        """What the model writes after these tokens with no mask, until that starts with a match of `enough`."""
        prompt, text = self._request.prompt.extended(tokens), ""
        if (limit := min(_FREE_TOKENS, self._engine.context_tokens - len(prompt.tokens))) < 1:
            return ""
        request = EngineRequest(prompt, limit, Sampling(temperature=0), FreeEnding(), self._request.priority)
        async with aclosing(self._engine.generate(request)) as deltas:
            async for delta in deltas:
                if regex.match(enough, text := text + delta.text):
                    break
        return text

    async def _fits(self, opening: list[int]) -> bool:
        ending = self._request.ending
        assert isinstance(ending, GrammarEnding)
        has_room = len(opening) < self._request.max_tokens
        return has_room and await self._pool.call(
            ValueConverter, "admits", ending.grammar, opening, ending.budget, ending.sources
        )

    async def _likeliest(self, openings: list[list[int]]) -> list[int]:
        """03/04/2023 has two readings. The model chooses where their tokens part."""
        shared = len(list(takewhile(lambda tokens: len(set(tokens)) == 1, zip(*openings, strict=False))))
        if shared == min(map(len, openings)):
            return openings[0]
        prompt = self._request.prompt.extended(openings[0][:shared])
        weights = await self._engine.weigh(prompt, [opening[shared] for opening in openings])
        return openings[weights.index(max(weights))]


def _own_form(value_type: ValueType, written: str) -> str:
    """How a free string starts if the mask has nothing to bend. An offset may be all that it bent."""
    if value_type == "date":
        return r"\d{4}-"
    if value_type == "date-time" and not _OFFSET.search(written):
        return r'\d{4}-\d\d-\d\d[T"]'
    return r"(\d{4}-\d\d-\d\dT)?\d\d:\d\d:[\d.]+[Z+-]"


def _as_full_as(written: str, reading: str) -> str:
    """Midnight and UTC stand in for what the type needs and the model did not say. Else it would write noise."""
    if "T" in written and len(reading) == len("2019-07-14"):
        reading += "T00:00:00"
    if ":" not in reading:
        return reading
    if written.endswith("Z") or _OFFSET.search(written):
        return reading if _OFFSET.search(reading) else f"{reading}Z"
    return _OFFSET.sub("", reading)[: len(written)]


def _digits(text: str) -> str:
    return "".join(filter(str.isdigit, text)).strip("0")
