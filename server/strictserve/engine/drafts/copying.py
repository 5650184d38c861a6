"""Guesses how a string that is being copied from the prompt goes on, and where it ends."""

import json
import re
from collections.abc import Container
from functools import cache

from strictserve.engine.drafts.acceptance import Rule
from strictserve.engine.drafts.guesses import MAX_GUESS_BYTES, MAX_MATCH_BYTES, Guess, Piece

_MAX_OCCURRENCES = 16
_ESCAPE = re.compile(rb'\\(["\\nt])')
_UNESCAPED = {b"n": b"\n", b"t": b"\t"}
_NEEDS_ESCAPE = re.compile(rb'["\\\x00-\x1f]')
# The text up to the next place where a copied value could end.
_STEP = re.compile(
    rb"""[.,;:!?)']++(?=[\s"\0]|\Z) | ["\s]*(?:[^\s"\0.,;:!?)']+|[.,;:!?)']++(?![\s"\0]|\Z))+ | ["\s]+""", re.VERBOSE
)
_LOWER_WORD = re.compile(rb"(?:^| )[a-z]")
_SAME_DIGITS = bytes.maketrans(b"012345678", b"9" * 9)

_MARKS = {
    **dict.fromkeys(b'\r\n"', "line"),
    **dict.fromkeys(b".!?", "stop"),
    **dict.fromkeys(b",;:)'", "comma"),
}
_NAME, _SHORT_PHRASE, _LONG_PHRASE = range(3)
"""What a value is so far. A phrase has a word in lower case, and a name or a number has none."""
_LONG_PHRASE_BYTES = 16
# For each of those, the chance that the value ends before such text, until answers show otherwise.
_ENDS = {
    "line": (0.9, 0.85, 0.7),
    "stop": (0.9, 0.85, 0.55),
    "comma": (0.75, 0.7, 0.3),
    "sign": (0.8, 0.7, 0.4),
    "word": (0.6, 0.4, 0.08),
    "name": (0.17, 0.15, 0.05),
    "sentence": (0.3, 0.3, 0.55),
}
_REST_OF_WORD = (Rule("rest of a word", 0.92), Rule("rest of one of several words", 0.6))


def folded(text: bytes) -> bytes:
    """In lower case and with all digits alike, so that what is learnt of one word holds for others like it."""
    return text.lower().translate(_SAME_DIGITS)


def unescaped(value: bytes) -> bytes:
    """A JSON string's text as the prompt would have it."""
    return _ESCAPE.sub(lambda escape: _UNESCAPED.get(escape[1], escape[1]), value) if b"\\" in value else value


def find_value(prompt: bytes, value: bytes, start: int, end: int) -> list[int]:
    """The first few places in that part of the prompt where a word starts with the value."""
    starts: list[int] = []
    may_start_anywhere = len(value) >= MAX_MATCH_BYTES or not value[:1].isalnum()
    for _ in range(_MAX_OCCURRENCES):
        if (start := prompt.find(value, start, end)) < 0:
            break
        if may_start_anywhere or not prompt[start - 1 : start].isalnum():
            starts.append(start)
        start += 1
    return starts


def end_signs(prompt: bytes, at: int, field: bytes) -> tuple[int, int]:
    """Hashes of the word before this place and of the one after it. A field's values tend to end at the same ones."""
    step = _STEP.match(prompt, at, at + MAX_GUESS_BYTES)
    return _signs(field, prompt[max(0, at - MAX_MATCH_BYTES) : at], step[0] if step else b"\n")


def copy_from(prompt: bytes, start: int, lead: bytes, rule: Rule, field: bytes, known_ends: Container[int]) -> Guess:
    """A whole string that starts at this place of the prompt. `lead` is what the answer lacks before it."""
    if step := _STEP.match(prompt, start, start + MAX_GUESS_BYTES):
        yield Piece(lead + _escaped(step[0]), rule)
        yield from copy_on(prompt, start, step.end(), False, field, known_ends)


def copy_on(prompt: bytes, start: int, at: int, is_doubtful: bool, field: bytes, known_ends: Container[int]) -> Guess:
    """The rest of the string that has `prompt[start:at]` so far, with a closing quote as each step's other guess."""
    limit, last = at + MAX_GUESS_BYTES, prompt[start:at]
    is_phrase = _LOWER_WORD.search(last) is not None
    while at < limit:
        step = _STEP.match(prompt, at, limit + MAX_GUESS_BYTES)
        following = step[0] if step else b"\n"
        if (kind := _boundary(last, following)) is None:
            yield Piece(_escaped(following), _REST_OF_WORD[is_doubtful])
        else:
            before, after = _signs(field, last, following)
            shape = _NAME if not is_phrase else _SHORT_PHRASE if at - start < _LONG_PHRASE_BYTES else _LONG_PHRASE
            goes_on, closing = _either_way(kind, shape, is_doubtful, before in known_ends, after in known_ends)
            yield Piece(_escaped(following), goes_on, closing) if step else closing
        if step is None:
            return
        at, last, is_doubtful, is_phrase = step.end(), following, False, is_phrase or kind == "word"


def _signs(field: bytes, before: bytes, following: bytes) -> tuple[int, int]:
    return hash((folded(before.rpartition(b" ")[2]), field)), hash((field, folded(following)))


@cache
def _either_way(kind: str, shape: int, is_doubtful: bool, ended_after: bool, ended_before: bool) -> tuple[Rule, Piece]:
    """The rule for going on, and the closing quote with its own. The last two say what earlier values ended at."""
    ends, sure = _ENDS[kind][shape], 0.7 if is_doubtful else 0.96
    for has_ended in (ended_after, ended_before):
        ends += (1 - ends) * 0.6 * has_ended
    name = f"copy before {kind} {shape}{is_doubtful:d}{ended_after:d}{ended_before:d}"
    return Rule(name, (1 - ends) * sure), Piece(b'"', Rule(f"end of {name}", ends * sure))


def _boundary(last: bytes, following: bytes) -> str | None:
    """None inside a word."""
    if following[0] not in b" \t":
        return _MARKS.get(following[0])
    if last[-1:] in b".!?":
        return "sentence"
    return "word" if following[1:2].islower() else "sign" if following[1:2] in b"-|([" else "name"


def _escaped(text: bytes) -> bytes:
    if not _NEEDS_ESCAPE.search(text):
        return text
    return json.dumps(text.decode("latin-1"), ensure_ascii=False)[1:-1].encode("latin-1")
