"""Makes one value of the answers to a long text's parts."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from strictserve.core.generation import Delta, Overruled
from strictserve.core.pointers import child, field_of, is_within, scalars, value_at


@dataclass(frozen=True, eq=False)
class Part:
    start: int
    end: int
    answer: Delta
    """With its confidence."""
    had_no_fit: bool = False
    """If so, a null in it may stand only for a verbatim string that the part lacks."""


class _Found(NamedTuple):
    part: Part
    pointer: str
    value: Any

    def inside(self, key: str | int) -> "_Found":
        return _Found(self.part, child(self.pointer, key), self.value[key])

    def likelihood(self) -> tuple[bool, float]:
        confidence = self.part.answer.confidence or {}
        shares = [confidence.get(pointer, 0.0) for pointer, _ in scalars(self.value, self.pointer)]
        return self.value != "", fmean(shares or [0])


def merge(text: str, parts: Sequence[Part], distinct: bool = False) -> Delta:
    """With `distinct`, an array keeps no item twice, though the text may hold it twice."""
    merger = _Merger(text, distinct)
    value = merger.merged([_Found(part, "", json.loads(part.answer.text)) for part in parts], "")
    answer = Delta(json.dumps(value, ensure_ascii=False), finish_reason="stop")
    answer.closed_early = any(part.answer.closed_early for part in parts)
    for name in ("spans", "confidence", "field_scores"):
        if any(getattr(part.answer, name) is not None for part in parts):
            entries = (
                (pointer, getattr(part.answer, name) or {}, old) for pointer, (part, old) in merger.origins.items()
            )
            setattr(answer, name, {pointer: known[old] for pointer, known, old in entries if old in known})
    for pointer, span in (answer.spans or {}).items():
        shift = merger.origins[pointer][0].start
        span.update(start=span["start"] + shift, end=span["end"] + shift)
    answer.overruled = _overruled(value, merger.origins, parts) or None
    return answer


def _overruled(value: Any, origins: dict[str, tuple[Part, str]], parts: Sequence[Part]) -> dict[str, Overruled]:
    """Those of the merged value's own values, and each dropped one for which no other part found a value."""
    overruled = {}
    for part in (part for part in parts if part.answer.overruled):
        new_pointers = {old: new for new, (origin, old) in origins.items() if origin is part}
        for old, each in (part.answer.overruled or {}).items():
            if old in new_pointers:
                overruled[new_pointers[old]] = each
            elif each.outcome == "dropped":
                # A key that was left out of an array's item moves with that item, and goes if the item does.
                item = next((outer for outer in new_pointers if is_within(old, outer)), None)
                new = old if item is None else new_pointers[item] + old.removeprefix(item)
                if (item is not None or field_of(old) == old) and value_at(value, new) is None:
                    overruled.setdefault(new, each)
    return overruled


class _Merger:
    def __init__(self, text: str, distinct: bool) -> None:
        self.origins: dict[str, tuple[Part, str]] = {}
        self._text, self._distinct = text, distinct

    def merged(self, found: list[_Found], pointer: str) -> Any:
        stated = [each for each in found if each.value is not None]
        if stated and all(isinstance(each.value, dict) for each in stated):
            members: dict[str, list[_Found]] = {}
            for each in stated:
                for key in each.value:
                    members.setdefault(key, []).append(each.inside(key))
            return {key: self.merged(values, child(pointer, key)) for key, values in members.items()}
        if stated and all(isinstance(each.value, list) for each in stated):
            return [self._taken(item, child(pointer, index)) for index, item in enumerate(self._joined(stated))]
        # That the text has no such value is only as sure as the part that doubts it most.
        return self._taken(max(stated, key=_Found.likelihood) if stated else min(found, key=_Found.likelihood), pointer)

    def _taken(self, found: _Found, pointer: str) -> Any:
        for inner, _ in [("", None), *scalars(found.value)]:
            self.origins[pointer + inner] = found.part, found.pointer + inner
        return found.value

    def _joined(self, arrays: list[_Found]) -> list[_Found]:
        joined, seen, earlier, earlier_end = [], set(), Counter[str](), 0
        for array in arrays:
            part, own = array.part, Counter[str]()
            whole, overlap = self._text[part.start : part.end], self._text[part.start : earlier_end]
            for item in map(array.inside, range(len(array.value))):
                if part.had_no_fit and item.value is None:
                    continue
                own[identity := json.dumps(item.value, sort_keys=True)] += 1
                # A string that the part holds only past the overlap shows the item to be another one.
                strings = [value for _, value in scalars(item.value) if isinstance(value, str)]
                is_new = not overlap or any(each in whole and each not in overlap for each in strings)
                repeats = identity in seen if self._distinct else not is_new and own[identity] <= earlier[identity]
                if not repeats:
                    joined.append(item)
                seen.add(identity)
            earlier, earlier_end = own, part.end
        return joined
