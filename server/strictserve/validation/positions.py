"""Matches a tree against a text without backtracking.

A set of positions is an integer with a bit for each. A node takes all of its starts to all of its ends at once.
"""

from typing import Any

from strictserve.validation.earley import Earley, bits
from strictserve.validation.nodes import (
    Character,
    Choice,
    Enclosed,
    Grammar,
    Literal,
    Look,
    Node,
    Preferred,
    Repeat,
    Rule,
    Sequence,
    Span,
)
from strictserve.validation.preferred import preferred_end

# For each place in the tree, the starts that a loop there has already followed. Their ends have been passed on, so they
# need no second visit, which keeps nested loops linear.
Visits = dict[Any, Any]


class Positions:
    def __init__(self, text: str) -> None:
        self._text = text
        self._everywhere = (2 << len(text)) - 1
        self._alphabet = set(text)
        self._masks: dict[str | Character, int] = {}
        self._known: dict[tuple[Node, int], int] = {}
        self._looks: dict[tuple[Look, int], bool] = {}

    def matches(self, node: Node) -> bool:
        return bool(self.ends(node, 1) >> len(self._text))

    def split(self, sequence: Sequence) -> list[str] | None:
        """The text of each part, if the sequence matches."""
        reached = [1]
        for part in sequence.parts:
            reached.append(self.ends(part, reached[-1]))
        end, texts = len(self._text), list[str]()
        if not reached.pop() >> end:
            return None
        for part in reversed(sequence.parts):
            starts = reached.pop()
            low, high = 0, end
            while low < high:  # Finds the last start that leads to this end.
                middle = (low + high + 1) // 2
                leads = self.ends(part, starts >> middle << middle) >> end & 1
                low, high = (middle, high) if leads else (low, middle - 1)
            texts.insert(0, self._text[low:end])
            end = low
        return texts

    def ends(self, node: Node, starts: int, visits: Visits | None = None) -> int:
        if not starts:
            return 0
        visits = {} if visits is None else visits
        found = 0
        match node:
            case Character():
                found = (starts & self._mask(node)) << 1
            case Literal(text):
                found = starts
                for character in text:
                    if not (found := (found & self._mask(character)) << 1):
                        break
            case Sequence(parts):
                found = starts
                for index, part in enumerate(parts):
                    if not (found := self.ends(part, found, visits.setdefault(index, {}))):
                        break
            case Choice(parts):
                for index, part in enumerate(parts):
                    found |= self.ends(part, starts, visits.setdefault(index, {}))
            case Repeat():
                found = self._repeat(node, starts, visits)
            case Rule(body):
                if (node, starts) not in self._known:
                    self._known[node, starts] = self.ends(body, starts)
                found = self._known[node, starts]
            case Grammar(root):
                found = Earley(self._text, self.ends, nullable).ends(root, starts)
            case Look(body, behind=True):
                if (node, 0) not in self._known:
                    self._known[node, 0] = self.ends(body, self._everywhere)
                found = starts & (~self._known[node, 0] if node.negative else self._known[node, 0])
            case _:
                for start in bits(starts):
                    found |= self._ends_from(node, start)
        return found

    def _ends_from(self, node: Span | Look | Enclosed | Preferred, start: int) -> int:
        here = 1 << start
        match node:
            case Span(ends):
                return ends(self._text, start)
            case Look(body):
                if (node, start) not in self._looks:
                    self._looks[node, start] = bool(self.ends(body, here))
                return here if self._looks[node, start] != node.negative else 0
            case Enclosed(body, outline):
                candidates = bits(self.ends(outline, here))
                return sum(1 << end for end in candidates if Positions(self._text[start:end]).matches(body))
            case Preferred(body, or_sooner):
                end = preferred_end(body, self._text, start, lambda look, at: bool(self.ends(look, 1 << at)))
                if end is None:
                    return 0
                return self.ends(body, here) & (2 << end) - 1 if or_sooner else 1 << end

    def _repeat(self, node: Repeat, starts: int, visits: Visits) -> int:
        body, most = node.body, node.most
        if most == 0:
            return starts
        found = 0 if node.least else starts
        ahead = max(node.least - 1, 0)
        for _ in range(ahead):
            starts, before = self.ends(body, starts), starts
            if starts == before:
                break
        if most is None and isinstance(body, Character):
            # Adding a start to a run of ones carries through to the run's end.
            mask = self._mask(body)
            first = (starts & mask) << 1
            return found | first | ((first & mask) + mask) ^ mask
        rounds = len(self._text) + 1 if most is None else most - ahead
        if 1 < rounds <= len(self._text):
            visits = {}  # A later visit may come with more rounds to spare.
        for _ in range(rounds):
            if not (starts := starts & ~visits.get("starts", 0)):
                break
            visits["starts"] = visits.get("starts", 0) | starts
            starts = self.ends(body, starts, visits.setdefault("body", {}))
            found |= starts
        return found

    def _mask(self, wanted: str | Character) -> int:
        """The positions of the characters that fit."""
        if wanted not in self._masks:
            admits = wanted.__eq__ if isinstance(wanted, str) else wanted.admits
            digits = {ord(character): "01"[admits(character)] for character in self._alphabet}
            self._masks[wanted] = int("0" + self._text.translate(digits)[::-1], 2)
        return self._masks[wanted]


def nullable(node: Node) -> bool:
    match node:
        case Rule():
            return node.nullable
        case Literal(text):
            return not text
        case Sequence(parts):
            return all(map(nullable, parts))
        case Choice(parts):
            return any(map(nullable, parts))
        case Repeat(body, least):
            return not least or nullable(body)
    return Positions("").matches(node)
