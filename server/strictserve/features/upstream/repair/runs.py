"""Follows an original through a grammar, to find the stretches of it that a valid answer can start with."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from strictserve_grammar import Grammar, Vocabulary

_MAX_STARTS = 2000
_WORD_START = re.compile(r"""(?<![^\s"'`*(\[“])\S""")
_WORD_END = re.compile(r"""[.,:;!?"'`*)\]”]*(?:\s|\Z)""")


class Run(NamedTuple):
    start: int
    end: int
    whole_end: int | None = None
    """Where it is a valid answer by itself, if nothing but punctuation fits after that."""


class Follower:
    def __init__(self, grammar: Grammar, vocabulary: Vocabulary, has_markers: bool) -> None:
        """Only a structural tag writes a marker such as <tool_call> as its own token."""
        self._grammar = grammar
        self._vocabulary = vocabulary
        self._split = vocabulary.split_at_markers if has_markers else lambda text: [text]

    def runs(self, text: str, start: int, end: int) -> list[Run]:
        """From each word that is not inside the run before it."""
        runs: list[Run] = []
        for word in islice(_WORD_START.finditer(text, start, end), _MAX_STARTS):
            if not runs or word.start() >= runs[-1].end:
                runs.append(self.run(text, word.start(), end))
        return runs

    def run(self, text: str, start: int, end: int) -> Run:
        matcher, reached, whole_end = self._grammar.matcher(), start, None
        for unit, tokens in self._units(text[start:end]):
            if not (tokens and all(map(matcher.advance, tokens))):
                break
            reached += len(unit)
            if _WORD_END.match(text, reached) and matcher.copy().advance(self._vocabulary.end_tokens[0]):
                whole_end = reached
        # Half a word would mislead the model, and a space belongs to the token after it.
        if text[reached : reached + 1].isalpha():
            reached -= sum(1 for _ in takewhile(str.isalpha, reversed(text[start:reached])))
        reached = start + len(text[start:reached].rstrip(" "))
        is_whole = whole_end is not None and not text[whole_end:reached].strip(" .,:;!?\r\n")
        return Run(start, reached, whole_end if is_whole else None)

    def encode(self, text: str) -> list[int]:
        tokens = []
        for number, part in enumerate(self._split(text)):
            tokens += [self._vocabulary.markers[part]] if number % 2 else self._vocabulary.encode(part.encode())
        return tokens

    def only_answer(self, opening: list[int]) -> str | None:
        """If the opening leaves nothing to choose."""
        matcher = self._grammar.matcher()
        forced = matcher.forced_tokens() if all(map(matcher.advance, opening)) else []
        if not (forced and forced[-1] in self._vocabulary.end_tokens):
            return None
        return b"".join(map(self._vocabulary.text_bytes, opening + forced)).decode()

    def _units(self, text: str) -> Iterator[tuple[str, list[int]]]:
        for number, part in enumerate(self._split(text)):
            yield from ((unit, self.encode(unit)) for unit in ([part] if number % 2 else part))
