"""What a guess is made of, and the guesses that suit any text: the prediction, and what followed the same words before.

A guess is text and not tokens, because a value in JSON is tokenised unlike the same words in prose.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from strictserve.engine.drafts.acceptance import Rule

BREAK = b"\0"
"""Stands for a special token, and for the start of an answer. No guess runs across it."""
MAX_GUESS_BYTES = 256
MAX_MATCH_BYTES = 48

_MATCH_BYTES = (2, 4, 8, 16, 32)
_WORD = re.compile(rb'[^\w\x80-\xff\0":]*(?:[\w\x80-\xff]+|[":])|[^\0]')


class Piece(NamedTuple):
    """The next bit of a guess. Its rule's chance holds if all pieces before it were right."""

    text: bytes
    rule: Rule
    otherwise: "Piece | None" = None
    """Another guess for the same place, with which the guess ends."""


Guess = Iterator[Piece]
Rules = tuple[Rule, ...]
"""One rule for each length of match in `_MATCH_BYTES`, and a last one for matches of twice the longest."""


def _rules(name: str, *priors: float) -> Rules:
    return tuple(Rule(f"{name} {number}", prior) for number, prior in enumerate(priors))


PREDICTION = _rules("prediction", 0.3, 0.5, 0.7, 0.9, 0.95, 0.98)
PROMPT = _rules("prompt", 0.04, 0.1, 0.3, 0.55, 0.8, 0.9)
ANSWER = _rules("answer", 0.06, 0.15, 0.3, 0.55, 0.8, 0.9)
EARLIER_ANSWERS = _rules("earlier answers", 0.04, 0.1, 0.3, 0.5, 0.7, 0.85)
# Where a value starts, a match is often only the same key in another record.
RECORD_IN_PROMPT = _rules("record in the prompt", 0.02, 0.05, 0.1, 0.15, 0.3, 0.7)
_START = Rule("start of earlier answers", 0.7)


def shortest_useful_match(least_chance: float) -> int:
    """Where only likely guesses are wanted, the search for short matches is saved."""
    return 2 if least_chance < 0.1 else 4 if least_chance < 0.25 else 8 if least_chance < 0.5 else 16


def repeated(source: bytes, end: int, text: bytes, rules: Rules, shortest: int) -> Guess | None:
    """What followed the last time that `source[:end]` had the text's end. A longer match is likelier to go on."""
    start, matched = _longest_match(source, end, text, shortest)
    return _continued(source, start, matched, rules, stops_at_json=True) if matched else None


def started_as_before(answers: bytes, text: bytes) -> Guess:
    """For an answer that is still too short to match anything else."""
    if (start := answers.rfind(text)) >= 0 and (word := _WORD.match(answers, start + len(text))):
        yield Piece(word[0], _START)


def predicted(prediction: bytes, text: bytes) -> Guess | None:
    """Of several matches, this takes the first that is not far behind the answer."""
    last, matched = _longest_match(prediction, len(prediction), text, 4)
    if not matched:
        return None
    tail = text[-matched:]
    first = prediction.find(tail, max(0, len(text) - matched - MAX_MATCH_BYTES))
    start = last if first < 0 else first + matched
    matched = MAX_MATCH_BYTES if tail.startswith(BREAK) else matched
    return _continued(prediction, start, matched, PREDICTION, stops_at_json=False)


def _longest_match(source: bytes, end: int, text: bytes, length: int) -> tuple[int, int]:
    """Where the last of the longest matches ends, and its length, which is 0 if there is none."""
    found = (0, 0)
    while length <= _MATCH_BYTES[-1] and (start := source.rfind(tail := text[-length:], 0, end)) >= 0:
        end = start + len(tail)
        found, length = (end, len(tail)), length * 2
        if len(tail) == len(text):
            break
    return found


def _continued(source: bytes, start: int, matched: int, rules: Rules, stops_at_json: bool) -> Guess:
    """With `stops_at_json` it ends after a quote or a colon, where a guess that knows the field may do better."""
    at, end = start, start + MAX_GUESS_BYTES
    while word := _WORD.match(source, at, end):
        size = (matched + at - start).bit_length() - 2
        yield Piece(word[0], rules[min(max(size, 0), len(rules) - 1)])
        if stops_at_json and word[0][-1] in b'":':
            return
        at = word.end()
