"""Turns guessed text into a draft's tokens, with those that the grammar forces between them."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import chain
from typing import Protocol

from strictserve.engine.drafts.guesses import BREAK, PREDICTION, Piece
from strictserve_grammar import Vocabulary

MAX_DRAFT_TOKENS = 48

_REMEMBERED_WORDS = 1 << 14
# The text between two values is short, and comes again in every answer.
_REMEMBERED_SHORT_TEXTS, _SHORT_BYTES = 1 << 12, 40
# Nearly every tokenizer starts a new token at the space before a word.
_WORD_START = re.compile(rb"(?= [^ \n])")
# Text that is right may still be written in other tokens.
_SAME_TOKENS = 0.997
# Below this chance, a guess is not worth the time that it takes to make, however cheap its tokens are.
_MIN_CHANCE = 0.03
# A draft that goes past a doubtful place seldom gains before it has this many tokens more.
_TOKENS_TO_GAIN = 3


class Grammar(Protocol):
    def likely_bytes(self) -> bytes: ...
    def forced_tokens(self) -> list[int]: ...
    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool: ...
    def walk(self, tokens: list[int]) -> tuple[int, list[int]]: ...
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


class Tokenizer:
    """A vocabulary's text and tokens, in tables and caches that are quick enough for every pass."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.end_tokens = vocabulary.end_tokens
        self.markers = {token: name.encode() for name, token in vocabulary.markers.items()}
        self.texts = [piece or self.markers.get(token, b"") for token, piece in enumerate(vocabulary.pieces)]
        self._prompt_texts = [piece or BREAK for piece in vocabulary.pieces]
        self._vocabulary = vocabulary
        self._encode_word = lru_cache(_REMEMBERED_WORDS)(self._encode_with_markers)
        self._encode_short = lru_cache(_REMEMBERED_SHORT_TEXTS)(self._encode_by_words)

    @staticmethod
    @cache
    def of(vocabulary: Vocabulary) -> "Tokenizer":
        return Tokenizer(vocabulary)

    def prompt_text(self, tokens: Sequence[int]) -> bytes:
        texts = self._prompt_texts
        try:
            return b"".join([texts[token] for token in tokens])
        except IndexError:  # An image's tokens may lie past those that the model can write.
            return b"".join([self._vocabulary.token_bytes(token) or BREAK for token in tokens])

    def text(self, tokens: Sequence[int]) -> bytes:
        return b"".join(map(self.texts.__getitem__, tokens))

    def encode(self, text: bytes) -> list[int]:
        return list(self._encode_short(text) if len(text) <= _SHORT_BYTES else self._encode_by_words(text))

    def _encode_by_words(self, text: bytes) -> tuple[int, ...]:
        return tuple(chain.from_iterable(map(self._encode_word, _WORD_START.split(text))))

    def _encode_with_markers(self, word: bytes) -> tuple[int, ...]:
        if b"<" not in word and b"[" not in word:  # Markers have one of these, and searching for them all is slow.
            return tuple(self._vocabulary.encode(word))
        parts, tokens = self._vocabulary.split_at_markers(word.decode("latin-1")), []
        for number, part in enumerate(parts):
            tokens += (
                [self._vocabulary.markers[part]] if number % 2 else self._vocabulary.encode(part.encode("latin-1"))
            )
        return tuple(tokens)


class DraftBuilder:
    """Walks the grammar over the guessed text. The caller rolls it back by `len(tokens)`.

    The text's last token is held back until more is guessed, since it may become part of a longer one.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        grammar: Grammar | None,
        text: bytes,
        stops: Sequence[bytes],
        max_tokens: int,
        pass_share: float,
    ) -> None:
        self.text = text
        """The answer so far, and then all that was guessed or forced."""
        self.tokens: list[int] = []
        self._tokenizer, self._grammar, self._stops = tokenizer, grammar, stops
        self._max_tokens, self._pass_share = min(max_tokens, MAX_DRAFT_TOKENS), pass_share
        self._walked = len(text)
        self._chance = 1.0
        self._pieces: deque[tuple[int, float, bool]] = deque()  # Start, chance and whether predicted, if not yet walked
        self._guessed: list[tuple[int, float, bool]] = []  # The same for each guessed token, by its place in the draft
        self._is_over = False

    @property
    def least_chance(self) -> float:
        """A next piece that is less likely than this could not make up for its tokens."""
        tokens = _TOKENS_TO_GAIN if self._guessed else 1
        return max(_MIN_CHANCE, tokens / (tokens + self._pass_share)) / self._chance

    def allows(self, text: bytes) -> bool:
        if self._grammar is None:
            return True
        tokens = self._tokenizer.encode(self.text[self._walked :] + text)[:MAX_DRAFT_TOKENS]
        return len(self._grammar.validate_tokens(tokens)) == len(tokens)

    def expected_by_grammar(self) -> tuple[bytes, bool]:
        """The text that the grammar forces or finds likely next, and whether it is forced."""
        if (grammar := self._grammar) is None:
            return b"", False
        if self._walked == len(self.text):
            return grammar.likely_bytes(), False
        held = self._tokenizer.encode(self.text[self._walked :])
        if len(self.tokens) + len(held) > self._max_tokens:  # The grammar could not roll so many back.
            return b"", False
        if (len(held) > 1 and grammar.validate_tokens(held) != held) or not grammar.accept_tokens("", held):
            return b"", False
        try:
            likely = grammar.likely_bytes()
            return (likely, False) if likely else (self._tokenizer.text(grammar.forced_tokens()), True)
        finally:
            grammar.rollback(len(held))

    def add(self, pieces: list[tuple[Piece, float]]) -> bool:
        """Returns whether the draft can take more."""
        for piece, chance in pieces:
            # Where a space is a token of its own, as before digits, the doubt lies in what follows it.
            start = len(self.text) + (piece.text[0] == ord(" ") and len(piece.text) > 1)
            self._pieces.append((start, chance, piece.rule in PREDICTION))
            self.text += piece.text
            self._chance *= chance
        self._walk(holds_back=True)
        return not self._is_over

    def finish(self) -> Draft:
        # A space at the end would be a part of the next word's token.
        if not self._is_over and self.text[self._walked :].strip(b" "):
            self._walk(holds_back=False)
        guessed = self._guessed[: self._best_length()]
        if not guessed:
            return Draft()
        length = self._guessed[len(guessed)][0] if len(guessed) < len(self._guessed) else len(self.tokens)
        hits, whole = 0.0, 1.0
        for _, chance, _ in guessed:
            hits += (whole := whole * chance)
        predicted = [place for place, _, is_predicted in guessed if is_predicted]
        return Draft(self.tokens[:length], [*(place for place, _, _ in guessed), length], predicted, hits)

    def _best_length(self) -> int:
        """How many of the guessed tokens give the most, in saved passes less wasted tokens.

        Each guess that is accepted lets this pass decide the place after it. That saves about a pass if the place is
        doubtful, and little if it is nearly sure. So a draft tends to end just before a doubtful place.
        """
        best, best_gain, gain, whole = 0, 0.0, 0.0, 1.0
        following = [*self._guessed[1:], (len(self.tokens), 0.0, False)]
        for number, ((place, chance, _), (end, next_chance, _)) in enumerate(zip(self._guessed, following), 1):  # noqa: B905
            whole *= chance
            saved_passes = min(1.0, 2 * (1 - next_chance) + 1 / MAX_DRAFT_TOKENS)
            gain += whole * saved_passes * self._pass_share - (1 - whole) * (end - place)
            if gain > best_gain:
                best, best_gain = number, gain
        return best

    def _walk(self, holds_back: bool) -> None:
        grammar = self._grammar
        while not self._is_over and (offered := self._unwalked(holds_back)):
            tokens = self._before_a_stop(offered[: self._max_tokens - len(self.tokens)])
            # The run after a token is exactly what a jump would append, or drafts would change answers.
            taken, forced = grammar.walk(tokens) if grammar else (len(tokens), [])
            is_too_long = len(self.tokens) + taken + len(forced) > self._max_tokens
            # The model is asked after a draft anyway, which is all that a guess just before the end needs.
            if grammar and forced and (is_too_long or forced[-1] in self._tokenizer.end_tokens):
                grammar.rollback(1)
                taken, forced = taken - 1, []
            self._add_guessed(tokens[:taken])
            if not (grammar and forced):
                self._is_over = taken < len(offered)
                return
            grammar.accept_tokens("", forced)
            self.tokens += forced
            self._is_over = not self._skip_forced(self._tokenizer.text(forced))

    def _add_guessed(self, tokens: list[int]) -> None:
        """Each token gets the chances of the pieces that start in it."""
        texts, pieces, guessed = self._tokenizer.texts, self._pieces, self._guessed
        is_predicted, end = bool(guessed) and guessed[-1][2], self._walked
        for place, token in enumerate(tokens, len(self.tokens)):
            chance, end = _SAME_TOKENS, end + len(texts[token])
            while pieces and pieces[0][0] < end:
                _, piece_chance, is_predicted = pieces.popleft()
                chance *= piece_chance
            guessed.append((place, chance, is_predicted))
        self.tokens += tokens
        self._walked = end

    def _unwalked(self, holds_back: bool) -> list[int]:
        tokens, texts = self._tokenizer.encode(self.text[self._walked :]), self._tokenizer.texts
        if holds_back and tokens:
            last, fewest = tokens.pop(), max(len(tokens) - 2, 0)
            # A run of closing marks may be several tokens now, and one when it is whole.
            while len(tokens) > fewest and texts[last][:1] in b"}]" and not texts[tokens[-1]].strip(b'"}]'):
                last = tokens.pop()
        return tokens

    def _skip_forced(self, forced: bytes) -> bool:
        """Returns whether the guessed text agrees with it."""
        guessed = self.text[self._walked : self._walked + len(forced)]
        if not forced.startswith(guessed):
            return False
        self.text += forced[len(guessed) :]
        self._walked += len(forced)
        while self._pieces and self._pieces[0][0] < self._walked:
            self._pieces.popleft()
        return True

    def _before_a_stop(self, tokens: list[int]) -> list[int]:
        """Stop strings are found in the front end, which would count and show the tokens that came with one."""
        end = self._walked
        for count, token in enumerate(tokens if self._stops else ()):
            start, end = end, end + len(self._tokenizer.texts[token])
            if any(self.text.find(stop, max(0, start - len(stop)), end) >= 0 for stop in self._stops):
                return tokens[:count]
        return tokens
