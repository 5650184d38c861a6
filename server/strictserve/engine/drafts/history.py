"""What is learnt from the answers under one constraint. Only requests that may see each other's text share it."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, islice, repeat
from typing import Any

from strictserve.engine.drafts.acceptance import Acceptance, Rule
from strictserve.engine.drafts.copying import folded

_MAX_ANSWERS, _MAX_ANSWER_BYTES = 16, 2048
_MAX_FIELDS, _MAX_VALUES_A_FIELD, _MAX_VALUE_BYTES = 64, 32, 64
_MAX_CUES = 2048

_WORD = re.compile(rb"\s*(?:[\w\x80-\xff]+|\S)")


class Words:
    """A message's words, each with its cues: hashes of the word, of the two before it, and of it with the next."""

    def __init__(self, message: bytes, offset: int) -> None:
        spaced = _WORD.findall(folded(message.rstrip()))
        words = list(map(bytes.lstrip, spaced))
        ends = islice(accumulate(map(len, spaced), initial=offset), 1, None)
        self.starts = list(map(int.__sub__, ends, map(len, words)))
        before = zip([b"", b"", *words[:-2]], [b"", *words[:-1]], repeat(None))
        kinds: tuple[Iterable[Any], ...] = (words, before, zip(words, [*words[1:], b""], strict=False))
        self.cues = [list(map(hash, kind)) for kind in kinds]


@dataclass(slots=True)
class _Cue:
    """Of the `seen` times that a message had this cue, `hits` were where the value of `field` started."""

    field: bytes
    hits: int
    seen: int = 1


class History:
    def __init__(self) -> None:
        self.text = b""
        """The latest answers, joined."""
        self.values: dict[bytes, dict[bytes, int]] = {}
        """How often each field had each of its latest values."""
        self.ends: dict[int, None] = {}
        """The `end_signs` of the places where copied values ended."""
        self._answers: deque[bytes] = deque(maxlen=_MAX_ANSWERS)
        self._cues: dict[int, _Cue] = {}
        self._acceptance = Acceptance()

    @property
    def has_cues(self) -> bool:
        return bool(self._cues)

    def chance(self, rule: Rule, field: bytes) -> float:
        """The rule's rate in this field, which starts from its rate in all fields."""
        return self._acceptance.chance(rule, field, self._acceptance.chance(rule, None, rule.prior))

    def record(self, rule: Rule, field: bytes, hit: bool) -> None:
        self._acceptance.record(rule, None, hit)
        self._acceptance.record(rule, field, hit)

    def likely_starts(self, words: Words) -> dict[bytes, tuple[float, int]]:
        """For each field, the share of the cues' votes that the likeliest start of its value has, and that start."""
        doubts: dict[tuple[bytes, int], float] = {}
        for cues in words.cues:
            for start, cue in zip(words.starts, map(self._cues.get, cues), strict=False):
                if cue:
                    doubts[cue.field, start] = doubts.get((cue.field, start), 1) * (1 - cue.hits / (cue.seen + 1))
        best: dict[bytes, tuple[float, int]] = {}
        for (field, start), doubt in doubts.items():
            if field not in best or 1 - doubt > best[field][0]:
                best[field] = (1 - doubt, start)
        return best

    def add_answer(self, answer: bytes, values: Iterable[tuple[bytes, bytes]]) -> None:
        self._answers.append(answer[:_MAX_ANSWER_BYTES])
        self.text = b"".join(self._answers)
        for field, value in values:
            if len(value) <= _MAX_VALUE_BYTES:
                counts = self.values.setdefault(field, {})
                counts[value] = counts.pop(value, 0) + 1
                _forget_oldest(counts, _MAX_VALUES_A_FIELD)
        _forget_oldest(self.values, _MAX_FIELDS)

    def add_copies(self, words: Words, fields: dict[int, bytes], ends: Iterable[int]) -> None:
        """`fields` has the field of each copied value, by the number of its first word."""
        for cues in words.cues:
            for cue in filter(None, map(self._cues.get, cues)):
                cue.seen += 1
            for number, field in fields.items():
                known = self._cues.pop(cues[number], None) or _Cue(field, hits=0)
                if known.field == field:
                    known.hits = min(known.hits + 1, known.seen)
                elif known.hits == 1:  # One hit is too little to keep the cue from another field.
                    known.field = field
                self._cues[cues[number]] = known
        for sign in ends:
            self.ends[sign] = self.ends.pop(sign, None)
        _forget_oldest(self._cues, _MAX_CUES)
        _forget_oldest(self.ends, _MAX_CUES)


def _forget_oldest(table: dict[Any, Any], most: int) -> None:
    if len(table) > most:
        for key in list(islice(table, len(table) - most)):
            del table[key]
