"""Each value's probability before the mask: the product over the tokens that wrote it, forced ones too.

A token at a value's edge may also write layout or structure, such as ` "` or `"},`. There, every token that says the
same about the value counts with it.
"""

import asyncio
import math
from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING

from strictserve.core.calibration import Calibration
from strictserve.core.constraints import Constraint
from strictserve.core.generation import Delta, EngineRequest, GrammarEnding, TokenLogprob
from strictserve.serving.value_spans import ValueSpan, value_spans

if TYPE_CHECKING:
    from strictserve.engine.client import Engine

# How many of the likeliest tokens in a place are looked at.
_RIVALS = 32
_NUMBER_GOES_ON = tuple(bytes([byte]) for byte in b"0123456789.eE")


async def with_confidence(
    engine: "Engine",
    content: Constraint | None,
    calibration: Calibration | None,
    answer: Callable[[EngineRequest], AsyncGenerator[Delta]],
    sequence: EngineRequest,
) -> AsyncGenerator[Delta]:
    """The deltas of `answer(sequence)`. If it is not cut short, the last has the confidence and the review."""
    with engine.kept_states() as key:
        if isinstance(sequence.ending, GrammarEnding):
            sequence = replace(sequence, ending=replace(sequence.ending, states_key=key))
        so_far = []
        async with aclosing(answer(sequence)) as deltas:
            async for delta in deltas:
                so_far.append(delta)
                if delta.finish_reason in ("stop", "tool_calls"):
                    values = await _measure(engine, key, Delta.joined(so_far), content)
                    # A converted value comes with the confidence of the text that the model wrote for it.
                    values = [(span, (delta.confidence or {}).get(span.pointer, raw)) for span, raw in values]
                    delta.confidence = {
                        span.pointer: calibration.confidence(span.pointer, span.value, raw) if calibration else raw
                        for span, raw in values
                    }
                    delta.review = calibration.review(delta.confidence, delta.overruled) if calibration else None
                yield delta


async def text_confidence(engine: "Engine", key: str, tokens: list[int], span: ValueSpan) -> float:
    """The confidence of one value in some tokens whose hidden states are kept under this key."""
    written = WrittenTokens(tokens, engine.vocabulary.text_bytes)
    rows = await engine.unmasked_logprobs(key, {place: tokens[place] for place in written.places(span)}, _RIVALS)
    return written.confidence(span, rows)


async def _measure(
    engine: "Engine", key: str, answer: Delta, content: Constraint | None
) -> list[tuple[ValueSpan, float]]:
    vocabulary, tokens = engine.vocabulary, answer.tokens
    if not (tokens and tokens[-1] in vocabulary.end_tokens):
        tokens = [*tokens, vocabulary.end_tokens[0]]  # A closed document's may lie past the limit.
    written = WrittenTokens(
        tokens, lambda token: b"" if token in vocabulary.end_tokens else vocabulary.text_bytes(token)
    )
    spans = await asyncio.to_thread(value_spans, written.text, written.starts[answer.answer_start], answer, content)
    wanted = {place: tokens[place] for span in spans for place in written.places(span)}
    rows = await engine.unmasked_logprobs(key, wanted, _RIVALS)
    return await asyncio.to_thread(lambda: [(span, written.confidence(span, rows)) for span in spans])


class WrittenTokens:
    """An answer's tokens, with the end token."""

    def __init__(self, tokens: Sequence[int], token_bytes: Callable[[int], bytes]) -> None:
        self.tokens = tokens
        self._token_bytes = token_bytes
        self._pieces = [token_bytes(token) for token in tokens]
        self.text = b"".join(self._pieces)
        self.starts = [0, *accumulate(map(len, self._pieces))]

    def places(self, span: ValueSpan) -> range:
        """The tokens that decide the value."""
        first, past = bisect_right(self.starts, span.start) - 1, bisect_left(self.starts, span.end)
        first = min(first, past)
        # A number's space is a token of its own, and writing it is how the model passes over ` "` and ` null`.
        if self.starts[first] == span.start and first and self._pieces[first - 1] == b" " and span.pointer:
            first -= 1
        if span.ending != "own" and self.starts[past] == span.end:
            past += 1
        return range(first, min(past, len(self.tokens)))

    def confidence(self, span: ValueSpan, rows: dict[int, TokenLogprob]) -> float:
        return math.prod(self._probability(span, place, rows[place]) for place in self.places(span))

    def _probability(self, span: ValueSpan, place: int, row: TokenLogprob) -> float:
        start, end = self.starts[place], self.starts[place + 1]
        logprobs = dict([*row.likeliest, (row.token, row.logprob)])
        rivals = [(self._token_bytes(token), math.exp(logprob)) for token, logprob in logprobs.items()]
        if start >= span.end:
            if span.ending == "any":
                return math.exp(row.logprob)
            goes_on = sum(share for text, share in rivals if text.startswith(_NUMBER_GOES_ON))
            return max(1 - goes_on, math.exp(row.logprob))
        if start > span.start and (end < span.end or span.ending == "any"):
            return math.exp(row.logprob)

        # A lone string's opening quote is structure: nothing else could stand there.
        opens = span.start + (not span.pointer and span.ending == "own" and isinstance(span.value, str))
        if end <= opens and opens > span.start:
            return 1.0
        whole, inside = 1.0, self.text[max(start, opens) : min(end, span.end)]
        if start <= span.start:
            lead = b"".join(self.text[start:opens].split())
            rivals = [(rest, share) for text, share in rivals if (rest := _after(text, lead)) is not None]
            if lead:  # Given the structure, among the tokens that go on to some value.
                whole = sum(share for rest, share in rivals if rest)
            inside = inside.lstrip()
        if not inside:
            value = self.text[span.start : span.end]
            same = sum(share for rest, share in rivals if value.startswith(rest))
        elif end < span.end or span.ending == "any":
            same = sum(share for rest, share in rivals if rest == inside)
        else:
            longer = tuple(inside + more for more in _NUMBER_GOES_ON) if span.ending == "delimiter" else ()
            same = sum(share for rest, share in rivals if rest.startswith(inside) and not rest.startswith(longer))
        return min(1.0, max(same / whole if whole else 0, math.exp(row.logprob)))


def _after(text: bytes, lead: bytes) -> bytes | None:
    """What a token writes after this structure, in any layout. None for other structure, or the answer's end."""
    rest = text
    for byte in lead:
        rest = rest.lstrip()
        if rest[:1] != bytes([byte]):
            return None
        rest = rest[1:]
    return rest.lstrip() if text else None
