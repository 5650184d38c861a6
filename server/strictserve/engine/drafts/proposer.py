"""Turns the likeliest guesses into one request's draft, with the tokens that its grammar forces between them."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, chain
from typing import NamedTuple, Protocol

from strictserve.engine.drafts import guesses
from strictserve.engine.drafts.acceptance import Acceptance, Rule
from strictserve.engine.drafts.guesses import BREAK, Guess, Piece, Place, Reading
from strictserve_grammar import Vocabulary

MAX_DRAFT_TOKENS = 48

_REMEMBERED_ANSWERS, _REMEMBERED_BYTES = 16, 2048
# Text that is right may still be written in other tokens.
_SAME_TOKENS = 0.98
# As if every request wrote this many, so that prose is drafted only where that gains clearly.
_MIN_TOKENS_A_PASS = 6
_SCHEMA, _PUNCTUATION = Rule("schema", 0.9), Rule("punctuation", 0.6)


class Grammar(Protocol):
    def likely_bytes(self) -> bytes: ...
    def forced_tokens(self) -> list[int]: ...
    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool: ...
    def validate_tokens(self, tokens: list[int]) -> list[int]: ...
    def rollback(self, num_tokens: int) -> None: ...


@dataclass
class Draft:
    tokens: list[int] = field(default_factory=list)
    sampled: list[int] = field(default_factory=lambda: [0])
    """The places where the model is asked: each guessed token's, and the one after the draft. The rest are forced."""
    predicted: list[int] = field(default_factory=list)
    """The places of the guesses that came from the request's `prediction`."""
    expected_hits: float = 0


class History:
    """What is learnt from answers. Only requests that may see each other's text share one."""

    def __init__(self) -> None:
        self.acceptance = Acceptance()
        self.text = b""
        self._answers: deque[bytes] = deque(maxlen=_REMEMBERED_ANSWERS)

    def add(self, answer: bytes) -> None:
        self._answers.append(answer[:_REMEMBERED_BYTES])
        self.text = b"".join(self._answers)


class _Trial(NamedTuple):
    """A guess for the place `len(before)` bytes after `start`. It is judged whether or not it was drafted."""

    start: int
    before: bytes
    piece: Piece
    field: bytes


class Proposer:
    def __init__(
        self,
        vocabulary: Vocabulary,
        prompt: Sequence[int],
        prediction: str | None,
        history: History,
        stops: Sequence[str] = (),
    ) -> None:
        self._vocabulary = vocabulary
        self._prompt_tokens = prompt
        self._prediction = BREAK + prediction.encode() if prediction else b""
        self._history, self._own = history, Acceptance()
        self._stops = [stop.encode(errors="replace") for stop in stops]
        self._text = bytearray(BREAK)
        self._place = Place()
        self._reading_from = -1
        self._trials: list[_Trial] = []
        self._tokens = self._passes = 0

    @cached_property
    def _prompt(self) -> bytes:
        return b"".join([piece or BREAK for piece in map(self._vocabulary.token_bytes, self._prompt_tokens)])

    def extend(self, tokens: Sequence[int]) -> None:
        """Takes the answer's next tokens."""
        self._write(tokens)
        self._tokens += len(tokens)
        text, waiting = self._text, []
        for trial in self._trials:
            start, before, piece, key = trial
            at = start + len(before)
            written = text[at : at + len(piece.text)]
            if not before.startswith(text[start:at]):
                continue
            if len(written) < len(piece.text) and piece.text.startswith(written):
                waiting.append(trial)
                continue
            hit = written == piece.text
            self._own.record(piece.rule, None, hit)
            self._history.acceptance.record(piece.rule, key, hit)
        self._trials = waiting
        self._place, self._reading_from = self._moved_on(self._place, self._reading_from)

    def finish(self) -> None:
        self._history.add(bytes(self._text))

    def propose(self, grammar: Grammar | None, max_tokens: int, pass_share: float) -> Draft:
        """The grammar, which has taken the answer so far, is left as it was.

        An accepted token saves the part of a pass that the request's tokens take on average. A rejected one wastes its
        own time. So a draft goes on for as long as the chance of it all being right makes up for the waste.
        """
        draft, length = Draft(), len(self._text)
        self._passes += 1
        gain = pass_share / max(_MIN_TOKENS_A_PASS, self._tokens / self._passes)
        try:
            self._fill(draft, grammar, min(max_tokens, MAX_DRAFT_TOKENS), 1 / (1 + gain), length)
        finally:
            del self._text[length:]
            if grammar:
                grammar.rollback(len(draft.tokens))
        return draft

    def _fill(self, draft: Draft, grammar: Grammar | None, max_tokens: int, least: float, start: int) -> None:
        place, reading_from, chance = self._place, self._reading_from, 1.0
        while len(draft.tokens) < max_tokens:
            pieces = self._guess(grammar, place, reading_from, start, least / chance)
            if not pieces:
                return
            for token, token_chance in self._tokenise(pieces, grammar):
                if grammar and not grammar.accept_tokens("", [token]):
                    return
                # Exactly what a jump would append had the token been sampled, or drafts would change answers.
                forced = grammar.forced_tokens() if grammar else []
                run, chance = [token, *forced], chance * token_chance
                # The model is asked after a draft anyway, which is all that a guess just before the end needs.
                if (
                    len(draft.tokens) + len(run) > max_tokens
                    or run[-1] in self._vocabulary.end_tokens
                    or self._completes_a_stop(token)
                    or chance < least
                ):
                    if grammar:
                        grammar.rollback(1)
                    return
                if grammar and forced:
                    grammar.accept_tokens("", forced)
                if pieces[0][0].rule.name.startswith("prediction"):
                    draft.predicted.append(len(draft.tokens))
                draft.tokens += run
                draft.sampled.append(len(draft.tokens))
                draft.expected_hits += chance
                self._write(run)
                if forced:
                    break
            place, reading_from = self._moved_on(place, reading_from)

    def _guess(
        self, grammar: Grammar | None, place: Place, reading_from: int, start: int, least: float
    ) -> list[tuple[Piece, float]]:
        """The likeliest guess that the grammar lets start, for as long as its chance stays above `least`."""
        before = bytes(self._text[start:])

        def judged(piece: Piece) -> tuple[Piece, float]:
            self._trials.append(_Trial(start, before, piece, place.field))
            prior = self._own.chance(piece.rule, None, piece.rule.prior)
            return piece, self._history.acceptance.chance(piece.rule, place.field, prior)

        def likelier(piece: Piece) -> tuple[Piece, float, bool]:
            usual = judged(piece)
            other = judged(piece.otherwise) if piece.otherwise else usual
            return (*other, True) if other[1] > usual[1] else (*usual, False)

        sources = self._sources(grammar, place, reading_from)
        firsts = [(likelier(head), guess) for guess in sources if (head := next(guess, None))]
        for first, guess in sorted(firsts, key=lambda each: -each[0][1]):
            if first[1] < least:
                break
            if grammar and not grammar.validate_tokens(self._vocabulary.encode(first[0].text)[:1]):
                continue
            pieces, whole = [], 1.0
            for piece, chance, is_last in chain([first], map(likelier, guess)):
                if (whole := whole * chance) < least:
                    break
                pieces.append((piece, chance))
                before += piece.text
                if is_last:
                    break
            return pieces
        return []

    def _sources(self, grammar: Grammar | None, place: Place, reading_from: int) -> Iterator[Guess]:
        text, prompt = self._text, self._prompt
        if self._prediction:
            yield guesses.predicted(self._prediction, text)
        if grammar and (likely := grammar.likely_bytes()):
            yield iter([Piece(likely, _SCHEMA)])
        elif grammar and place.value_start is None and (mark := self._punctuation(grammar, text)):
            yield iter([Piece(mark, _PUNCTUATION)])
        value = None if place.value_start is None else bytes(text[place.value_start :])
        if value:
            yield guesses.copied(prompt, value, self._reading(reading_from))
        elif value is not None:
            yield from guesses.next_value(prompt, place.field, self._reading(reading_from).last_value)
        yield from guesses.as_before(self._history.text, text, prompt)
        yield guesses.repeat(prompt, text, "prompt", len(prompt), value)
        yield guesses.repeat(text, text, "answer", len(text) - 1, value)

    def _tokenise(self, pieces: list[tuple[Piece, float]], grammar: Grammar | None) -> Iterator[tuple[int, float]]:
        """Each token, with the chances of the pieces that start in it. The grammar takes one before the next."""
        tokens = self._vocabulary.encode(b"".join(piece.text for piece, _ in pieces))
        starts = deque(zip(accumulate((len(piece.text) for piece, _ in pieces), initial=0), pieces, strict=False))
        end = 0
        for number, token in enumerate(tokens, 1):
            end += len(self._vocabulary.pieces[token])
            chance = _SAME_TOKENS
            while starts and starts[0][0] < end:
                chance *= starts.popleft()[1][1]
            is_closing = number == len(tokens) and pieces[-1][0].text == b'"'
            yield self._with_what_follows(token, grammar) if is_closing else token, chance

    def _with_what_follows(self, token: int, grammar: Grammar | None) -> int:
        """A closing quote shares its token with the punctuation after it."""
        text, following = self._vocabulary.pieces[token], b","
        if grammar and grammar.accept_tokens("", [token]):
            forced = b"".join(map(self._vocabulary.token_bytes, grammar.forced_tokens()))
            following = grammar.likely_bytes() or forced or self._punctuation(grammar, text)
            grammar.rollback(1)
        return self._vocabulary.encode(text + following[:8])[0]

    def _punctuation(self, grammar: Grammar, text: bytes | bytearray) -> bytes:
        """What usually comes next between the strings of a JSON document."""
        for mark in {b":": (b' "',), b",": (b' "',), b'"': (b",", b"}", b"]")}.get(bytes(text[-1:]), ()):
            if grammar.validate_tokens(self._vocabulary.encode(mark)[:1]):
                return mark
        return b""

    def _completes_a_stop(self, token: int) -> bool:
        """Stop strings are found in the front end, which would count and show the tokens that came with one."""
        piece = self._vocabulary.token_bytes(token)
        return any(stop in self._text[-len(stop) :] + piece for stop in self._stops)

    def _write(self, tokens: Sequence[int]) -> None:
        self._text += b"".join(map(self._vocabulary.text_bytes, tokens))

    def _moved_on(self, place: Place, reading_from: int) -> tuple[Place, int]:
        """The place at the text's end, and the end in the prompt of the last value that was copied."""
        moved = place.after(self._text)
        if place.value_start is not None and moved.settled > place.value_start:
            value = guesses.searchable(bytes(self._text[place.value_start :]).partition(b'"')[0])
            if value and (starts := guesses.find_value(self._prompt, value, self._reading(reading_from))):
                reading_from = starts[0] + len(value)
        return moved, reading_from

    def _reading(self, reading_from: int) -> Reading:
        return Reading(self._last_message, self._last_message if reading_from < 0 else reading_from)

    @cached_property
    def _last_message(self) -> int:
        """Where the last stretch of text starts that is longer than a chat template's own words."""
        end = len(self._prompt)
        while (start := self._prompt.rfind(BREAK, 0, end)) > 0 and end - start < 24:
            end = start
        return start + 1
