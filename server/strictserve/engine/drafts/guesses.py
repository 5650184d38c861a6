"""The sources of drafts. Each guesses text, not tokens: a value in JSON is tokenised unlike the same words in prose."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from strictserve.engine.drafts.acceptance import Rule

BREAK = b"\0"
"""Stands for a special token, and for the start of an answer. No guess runs across it."""

_MIN_MATCH, _MAX_MATCH = 4, 48
_MAX_GUESS = 256
_MAX_OCCURRENCES = 16
_WORD = re.compile(rb"[^\w\x80-\xff\0]*[\w\x80-\xff]+|[^\0]")
_PIECE = re.compile(rb" ?[\w\x80-\xff]+| ?[^\w\x80-\xff\0 ]+| ")
_STRING = re.compile(rb'"((?:[^"\\\n]+|\\.)*+)("|\n|\\?\Z)')
_ESCAPE = re.compile(rb'\\(["\\nt])')
_UNESCAPED = {b"n": b"\n", b"t": b"\t"}
# What a copied value could end before, and the text up to the next such place.
_STEP = re.compile(rb'(?:[.,;:!?)]+(?=[\s"\0]|\Z)|["\s]*(?:(?![.,;:!?)]+(?:[\s"\0]|\Z))[^\s"\0])+|["\s]+)')
_LOWER_WORD = re.compile(rb"(?:^| )[a-z]")
_NAME_START = re.compile(rb"(?<=[a-z,:] )[A-Z0-9]")

# The chance that a value ends before such text: for a name or a number, and for a phrase with a lower-case word in it.
_ENDS = {
    "line": (0.9, 0.7),
    "stop": (0.85, 0.4),
    "comma": (0.65, 0.2),
    "word": (0.55, 0.04),
    "name": (0.1, 0.04),
    "sentence": (0.3, 0.55),
}


class Piece(NamedTuple):
    """The next bit of a guess. Its rule's chance holds if all pieces before it were right."""

    text: bytes
    rule: Rule
    otherwise: "Piece | None" = None
    """Another guess for the same place, with which the guess ends."""


Guess = Iterator[Piece]


class Place(NamedTuple):
    """Where a text ends, as far as it is JSON. A line break ends a string, so prose cannot confuse this for long."""

    settled: int = 0
    """The end of the last whole string."""
    last_string: bytes = b""
    field: bytes = b""
    """The latest key."""
    value_start: int | None = None
    """Where the open string's text starts."""

    def after(self, text: bytearray) -> "Place":
        """For a text that has grown."""
        settled, last_string, field, _ = self
        for string in _STRING.finditer(text, settled):
            if text.find(b":", settled, string.start()) >= 0:
                field = last_string
            if string[2] not in (b'"', b"\n"):
                return Place(settled, last_string, field, string.start(1))
            settled, last_string = string.end(), bytes(string[1][:_MAX_MATCH])
        return Place(settled, last_string, last_string if text.find(b":", settled) >= 0 else field)


class Reading(NamedTuple):
    """Places in the prompt."""

    message: int
    """The start of the last message."""
    last_value: int
    """The end of the last value that was copied."""


def longest_match(source: bytes | bytearray, text: bytearray, end: int, least: int = _MIN_MATCH) -> bytes:
    """The longest end of the text that `source[:end]` holds, or nothing."""
    found, length = b"", least
    while length <= _MAX_MATCH and source.rfind(tail := bytes(text[-length:]), 0, end) >= 0:
        found, length = tail, length * 2
        if len(found) == len(text):
            break
    return found


def repeat(source: bytes | bytearray, text: bytearray, name: str, end: int, value: bytes | None) -> Guess:
    """What followed the last time that the source had the text's end. It is likelier the longer the match is."""
    if tail := longest_match(source, text, end):
        start = source.rfind(tail, 0, end) + len(tail)
        priors = (0.1, 0.3, 0.55, 0.8, 0.9)
        if value is not None and len(value) < min(len(tail), 16):  # The key matched: this is another record's value.
            name, priors = f"{name}'s example", (0.1, 0.15, 0.2, 0.25, 0.4)
        yield from _continued(bytes(source[start : start + _MAX_GUESS]), len(tail), name, priors)


def predicted(prediction: bytes, text: bytearray) -> Guess:
    """Of several matches, the first that is not far behind the answer."""
    if tail := longest_match(prediction, text, len(prediction)):
        start = prediction.find(tail, max(0, len(text) - len(tail) - _MAX_MATCH))
        start = (prediction.rfind(tail) if start < 0 else start) + len(tail)
        matched = _MAX_MATCH if tail.startswith(BREAK) else len(tail)
        yield from _continued(
            prediction[start : start + _MAX_GUESS], matched, "prediction", (0.5, 0.7, 0.9, 0.95, 0.98)
        )


def as_before(answers: bytes, text: bytearray, prompt: bytes) -> list[Guess]:
    """What earlier answers wrote here: the most usual, and the one that this prompt mentions last."""
    if not (tail := longest_match(answers, text, len(answers))):
        return []
    starts: list[int] = []
    end = len(answers)
    while len(starts) < _MAX_OCCURRENCES and (end := answers.rfind(tail, 0, end)) >= 0:
        starts.append(end + len(tail))
    words = [(word[0], start) for start in starts if (word := _WORD.match(answers, start))]
    if not words:
        return []
    counts, latest = Counter(word for word, _ in words), dict(reversed(words))
    (usual, times), *others = counts.most_common()
    choices = [(usual, Rule("usual", 0.3) if others or times == 1 else Rule("always", 0.75))]
    if others and prompt.rfind(mentioned := max(counts, key=prompt.rfind)) >= 0:
        choices.append((mentioned, Rule("mentioned", 0.3)))

    def guess(word: bytes, rule: Rule) -> Guess:
        yield Piece(word, rule)
        start = latest[word] + len(word)
        for piece in _PIECE.findall(answers[start : start + _MAX_GUESS].partition(BREAK)[0]):
            yield Piece(piece, Rule("as before", 0.6))
            if b'"' in piece or b"," in piece:
                return  # What comes next is for another guess, which knows the field.

    return [guess(*choice) for choice in choices]


def copied(prompt: bytes, value: bytes, reading: Reading) -> Guess:
    """The rest of a string that is being copied from the prompt, and its closing quote."""
    value = searchable(value)
    if starts := find_value(prompt, value, reading):
        followers = {prompt[start + len(value) : start + len(value) + 2] for start in starts}
        yield from _to_its_end(prompt, starts[0], starts[0] + len(value), "" if len(followers) == 1 else " of several")


def next_value(prompt: bytes, field: bytes, reading_from: int) -> list[Guess]:
    """A string that is yet to start: what the prompt labels with its key, and the next name or number in it."""
    guesses = []
    label = field.replace(b"_", b" ")[1:] + b": "  # Without the first letter, whose case may differ.
    if len(label) > _MIN_MATCH and (start := prompt.rfind(label)) >= 0:
        guesses.append(_started(prompt, start + len(label), Rule("labelled", 0.6)))
    if name := _NAME_START.search(prompt, reading_from, reading_from + _MAX_GUESS):
        guesses.append(_started(prompt, name.start(), Rule("next name", 0.25)))
    return guesses


def searchable(value: bytes) -> bytes:
    """A string's end as the prompt would have it. It is short, since a search can take time in proportion to it."""
    return _ESCAPE.sub(lambda escape: _UNESCAPED.get(escape[1], escape[1]), value[-2 * _MAX_MATCH :])[-_MAX_MATCH:]


def find_value(prompt: bytes, value: bytes, reading: Reading) -> list[int]:
    """Where words start with it, the likeliest first: fields tend to come in the last message's order."""
    starts: list[int] = []
    end, may_start_anywhere = len(prompt), len(value) >= _MAX_MATCH or not value[:1].isalnum()
    for _ in range(4 * _MAX_OCCURRENCES):
        if (start := prompt.rfind(value, reading.message if starts else 0, end)) < 0:
            break
        if may_start_anywhere or not prompt[start - 1 : start].isalnum():
            starts.append(start)
        end = start + len(value) - 1
    return sorted(starts, key=lambda start: (start < reading.last_value, start))


def _started(prompt: bytes, start: int, rule: Rule) -> Guess:
    if step := _STEP.match(prompt, start, start + _MAX_GUESS):
        yield Piece(_escaped(step[0]), rule)
        yield from _to_its_end(prompt, start, step.end(), "")


def _to_its_end(prompt: bytes, start: int, at: int, doubt: str) -> Guess:
    limit = at + _MAX_GUESS
    while at < limit:
        step = _STEP.match(prompt, at, limit + _MAX_GUESS)
        following = step[0] if step else b"\n"
        if (kind := _boundary(prompt[at - 1 : at], following)) is None:
            yield Piece(_escaped(following), Rule(f"rest of a word{doubt}", 0.6 if doubt else 0.92))
        else:
            is_phrase = _LOWER_WORD.search(prompt[start:at]) is not None
            name, ends = f"{'phrase' if is_phrase else 'name'} before {kind}{doubt}", _ENDS[kind][is_phrase]
            sure = 0.7 if doubt else 0.95
            closing = Piece(b'"', Rule(f"end {name}", ends * sure))
            yield Piece(_escaped(following), Rule(name, (1 - ends) * sure), closing) if step else closing
        if step is None:
            return
        at, doubt = step.end(), ""


def _boundary(last: bytes, following: bytes) -> str | None:
    first = following[:1]
    if first in b'\r\n"':
        return "line"
    if first in b".!?":
        return "stop"
    if first in b",;:)":
        return "comma"
    if not first.isspace():
        return None
    return "sentence" if last in b".!?" else "word" if following[1:2].islower() else "name"


def _continued(text: bytes, matched: int, name: str, priors: tuple[float, ...]) -> Guess:
    """`priors` are for matches of 4, 8, 16, 32 and 64 bytes."""
    for word in _WORD.finditer(text.partition(BREAK)[0]):
        size = min(max((matched + word.start()).bit_length() - 3, 0), len(priors) - 1)
        yield Piece(word[0], Rule(f"{name} {size}", priors[size]))


def _escaped(text: bytes) -> bytes:
    return json.dumps(text.decode("latin-1"), ensure_ascii=False)[1:-1].encode("latin-1")
