"""Chooses among the guesses for one request, and learns from how they turn out."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from strictserve.engine.drafts import guesses
from strictserve.engine.drafts.acceptance import Rule
from strictserve.engine.drafts.draft import MAX_DRAFT_TOKENS, Draft, DraftBuilder, Grammar, Tokenizer
from strictserve.engine.drafts.guesses import BREAK, Guess, Piece
from strictserve.engine.drafts.history import History
from strictserve.engine.drafts.places import Place
from strictserve.engine.drafts.values import ValueGuesser
from strictserve_grammar import Vocabulary

# With a guess this likely, no other source is asked.
_LIKELY_ENOUGH = 0.85
_MAX_MARKERS = 8
# A guess may add no token of its own, so the length of a draft does not bound their number.
_MAX_GUESSES = 2 * MAX_DRAFT_TOKENS

_FORCED, _SCHEMA, _OPTIONAL_KEY = Rule("forced", 1.0), Rule("schema", 0.98), Rule("optional key", 0.7)
_MARKER, _OPENING = Rule("marker", 0.75), Rule("opening", 0.5)
_COMMA, _CLOSING, _ONLY_MARK = Rule("comma", 0.62), Rule("closing bracket", 0.35), Rule("only mark", 0.9)

_Trial = tuple[int, Piece, bytes]
"""A guess, with where in the answer it starts and its field. It is judged whether or not it was drafted."""


class Proposer:
    def __init__(
        self,
        vocabulary: Vocabulary,
        prompt: Sequence[int],
        prediction: str | None,
        history: History,
        stops: Sequence[str] = (),
    ) -> None:
        self._tokenizer = Tokenizer.of(vocabulary)
        self._prompt_tokens = prompt
        self._prediction = BREAK + prediction.encode() if prediction else b""
        self._history = history
        self._stops = [stop.encode(errors="replace") for stop in stops]
        self._text = BREAK
        self._place = Place()
        self._guessed_text = b""
        self._trials: list[_Trial] = []  # Those of the last draft, in the order of their starts
        self._half_written: list[_Trial] = []

    def extend(self, tokens: Sequence[int]) -> None:
        """Takes the answer's next tokens."""
        agreed = len(self._text)
        self._text = text = self._text + self._tokenizer.text(tokens)
        self._place = self._place.after(text)
        if len(text) == agreed or not (self._trials or self._half_written):
            return
        reached = self._half_written
        for trial in self._trials:
            if (start := trial[0]) >= len(text) or not text.startswith(self._guessed_text[agreed:start], agreed):
                break
            reached.append(trial)
            agreed = start
        self._trials, self._half_written = [], []
        for trial in reached:
            start, piece, field = trial
            hit = text.startswith(piece.text, start)
            if not hit and piece.text.startswith(text[start:]):
                self._half_written.append(trial)
            else:
                self._history.record(piece.rule, field, hit)

    def finish(self) -> None:
        self._history.add_answer(self._text, self._place.values)
        if self._place.values:
            self._values.learn(self._place)

    def propose(self, grammar: Grammar | None, max_tokens: int, pass_share: float) -> Draft:
        """`pass_share` is what the request gains by needing one pass less, in the time that a pass takes for a token.

        The grammar, which has taken the answer so far, is left as it was.
        """
        builder = DraftBuilder(self._tokenizer, grammar, self._text, self._stops, max_tokens, pass_share)
        place, last_rule, self._trials = self._place, None, []
        try:
            for _ in range(_MAX_GUESSES):
                sources = self._sources(builder, place, grammar is not None, last_rule)
                # Once a quote shows that a value is a string, each rule has another chance than before it.
                field = place.field if place.string_start is None else place.field + b'"'
                pieces, is_whole = self._likeliest(builder, sources, field)
                if not (pieces and builder.add(pieces) and is_whole):
                    break
                place, last_rule = place.after(builder.text), pieces[-1][0].rule
            self._guessed_text = builder.text
            return builder.finish()
        finally:
            if grammar and builder.tokens:
                grammar.rollback(len(builder.tokens))

    def _likeliest(
        self, builder: DraftBuilder, sources: Iterator[Guess | None], field: bytes
    ) -> tuple[list[tuple[Piece, float]], bool]:
        """The pieces of the likeliest guess that the grammar allows, and whether all of them were likely enough."""
        start, least = len(builder.text), builder.least_chance
        best, best_chance, best_guess = None, least, None
        for guess in sources:
            if guess and (head := next(guess, None)):
                piece, chance = self._likelier(head, start, field)
                is_vouched_for = piece.rule in (_FORCED, _SCHEMA, _OPTIONAL_KEY)
                if chance > best_chance and (is_vouched_for or builder.allows(piece.text)):
                    best, best_chance, best_guess = piece, chance, guess if piece is head else None
                    if chance >= _LIKELY_ENOUGH:
                        break
        if best is None:
            return [], False
        pieces, whole = [(best, best_chance)], best_chance
        for offered in best_guess or ():
            start += len(pieces[-1][0].text)
            piece, chance = self._likelier(offered, start, field)
            if (whole := whole * chance) < least:
                return pieces, False
            pieces.append((piece, chance))
            if piece is not offered:
                break
        return pieces, True

    def _likelier(self, piece: Piece, start: int, field: bytes) -> tuple[Piece, float]:
        """The piece or its alternative, with its chance. Both are put on trial."""
        self._trials.append((start, piece, field))
        chance = self._history.chance(piece.rule, field)
        if other := piece.otherwise:
            self._trials.append((start, other, field))
            if chance < 0.5 and (other_chance := self._history.chance(other.rule, field)) > chance:
                return other, other_chance
        return piece, chance

    def _sources(
        self, builder: DraftBuilder, place: Place, has_grammar: bool, last_rule: Rule | None
    ) -> Iterator[Guess | None]:
        text, history = builder.text, self._history
        if self._prediction:
            yield guesses.predicted(self._prediction, text)
        if has_grammar and not (place.is_at_value and last_rule in (_SCHEMA, _OPTIONAL_KEY)):
            yield self._from_grammar(builder, place)
        written = place.written_value(text) if place.is_at_value else None
        if written in (b"", b'"'):
            yield from self._values.starts(
                place, self._space(text), written or b"", builder.allows if has_grammar else None
            )
            yield guesses.repeated(self._prompt, len(self._prompt), text, guesses.RECORD_IN_PROMPT, 32)
            if has_grammar:
                return
        elif written:
            yield from self._values.rests(place, written)
        if has_grammar and place.string_start is None:
            yield from self._punctuation(builder, place, is_after_value=bool(written) or text[-1] in b'"]}')
        shortest = guesses.shortest_useful_match(builder.least_chance)
        if len(text) < 8:
            yield guesses.started_as_before(history.text, text)
        else:
            yield guesses.repeated(history.text, len(history.text), text, guesses.EARLIER_ANSWERS, shortest)
        if len(text) > 1:
            yield guesses.repeated(text, len(text) - 1, text, guesses.ANSWER, shortest)
            yield guesses.repeated(self._prompt, len(self._prompt), text, guesses.PROMPT, shortest)

    def _from_grammar(self, builder: DraftBuilder, place: Place) -> Guess | None:
        expected, is_forced = builder.expected_by_grammar()
        if not expected:
            return None
        rule = _FORCED if is_forced else _SCHEMA
        # For a field that earlier answers had, their rate already says whether the next key may be left out.
        if not is_forced and expected[:1] == b"," and place.field not in self._history.values and builder.allows(b"}"):
            rule = _OPTIONAL_KEY
        return iter([Piece(expected, rule)])

    def _punctuation(self, builder: DraftBuilder, place: Place, is_after_value: bool) -> Iterator[Guess]:
        if builder.text == BREAK:
            # A constraint that allows a special token here, such as the start of a tool call, has usually shown it.
            markers = self._tokenizer.markers
            for token in sorted(markers.keys() & set(self._prompt_tokens))[:_MAX_MARKERS]:
                if builder.allows(markers[token]):
                    yield iter([Piece(markers[token], _MARKER)])
            yield iter([Piece(b'{"', _OPENING)])
        elif place.containers and is_after_value:
            marks = {b",": _COMMA, b"]" if place.containers.endswith(b"[") else b"}": _CLOSING}
            allowed = [mark for mark in marks if builder.allows(mark)]
            yield from (iter([Piece(mark, marks[mark] if len(allowed) > 1 else _ONLY_MARK)]) for mark in allowed)

    def _space(self, text: bytes) -> bytes:
        """What the layout has before a value. Until the answer shows that, it is taken from earlier ones."""
        if text[-1] not in b":,":
            return b""
        shown = text if text.count(b'":') > 1 else self._history.text
        return b" " if not shown or b'": ' in shown else b""

    @cached_property
    def _prompt(self) -> bytes:
        return self._tokenizer.prompt_text(self._prompt_tokens)

    @cached_property
    def _values(self) -> ValueGuesser:
        return ValueGuesser(self._prompt, self._history)
