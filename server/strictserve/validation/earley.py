"""An Earley recogniser that stays near linear time on ambiguous and right-recursive grammars.

An item holds all of its origins as the bits of one integer. What a rule's end resumes is worked out once for each
origin, through any chain of rules that end with it, and remembered for aligned blocks of origins.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache

from strictserve.validation.nodes import Character, Choice, Literal, Node, Repeat, Rule, Sequence, rules_in

_MAX_UNROLLED = 3


class Place:
    """A node to match, then the place `after`. With no node it is the end of `rule`, or of the whole grammar."""

    __slots__ = ("after", "inner", "node", "opened", "rule")

    def __init__(self, node: Node | None, after: "Place | None" = None, rule: Rule | None = None) -> None:
        self.node, self.after, self.rule = node, after or self, rule
        self.inner: list[Place] | None = None
        self.opened: list[Place] | None = None


Items = dict[Place, int]


def bits(number: int) -> Iterator[int]:
    digits = f"{number:b}"[::-1] if number & number - 1 else ""
    index = digits.find("1") if digits else number.bit_length() - 1
    while index >= 0:
        yield index
        index = digits.find("1", index + 1)


class Earley:
    def __init__(self, text: str, leaf_ends: Callable[[Node, int], int], nullable: Callable[[Node], bool]) -> None:
        self._text, self._leaf_ends, self._nullable = text, leaf_ends, nullable
        self._callers: dict[int, dict[Rule, Items]] = {}
        self._resumptions: dict[tuple[Rule, int], Items] = {}
        self._entries: dict[Rule, Place] = {}
        self._predictions: dict[tuple[Rule, str], list[Place]] = {}
        self._resumed_by_several = lru_cache(maxsize=1 << 12)(self._unite_halves)

    def ends(self, root: Rule, starts: int) -> int:
        finish = Place(None)
        opening, found = Place(root, finish), 0
        arrivals: defaultdict[int, Items] = defaultdict(dict, {start: {opening: 1} for start in bits(starts)})
        for position in range(len(self._text) + 1):
            if position not in arrivals:
                continue
            items: Items = {}
            for after, origins in arrivals.pop(position).items():
                for place in self._open(after):
                    _merge(items, self._resumed(place.rule, origins) if place.rule else {place: origins})
            if items.pop(finish, 0):
                found |= 1 << position
            if position < len(self._text):
                self._step(items, position, arrivals)
        return found

    def _step(self, items: Items, position: int, arrivals: defaultdict[int, Items]) -> None:
        character, here = self._text[position], 1 << position
        callers: dict[Rule, Items] = {}
        pending = list(items.items())
        while pending:
            place, origins = pending.pop()
            if isinstance(node := place.node, Rule):
                if node not in callers:
                    callers[node] = {}
                    pending += [(first, here) for first in self._predict(node, character)]
                _merge(callers[node], {place.after: origins})
            elif node is not None:
                for end in self._scan(node, position):
                    _merge(arrivals[end], {place.after: origins})
        self._callers[position] = callers
        for rule in callers:
            if rule.recursive:
                self._resumed(rule, here)  # Done in order, it never recurses along the text.

    def _scan(self, node: Node, position: int) -> list[int]:
        if isinstance(node, Literal):
            return [position + len(node.text)] if node.text and self._text.startswith(node.text, position) else []
        if isinstance(node, Character):
            return [position + 1] if node.admits(self._text[position]) else []
        return [end for end in bits(self._leaf_ends(node, 1 << position)) if end > position]

    def _predict(self, rule: Rule, character: str) -> list[Place]:
        if (rule, character) not in self._predictions:
            entry = self._entries.setdefault(rule, Place(rule.body, Place(None, rule=rule)))
            self._predictions[rule, character] = [p for p in self._open(entry) if _may_start(p.node, character)]
        return self._predictions[rule, character]

    def _resumed(self, rule: Rule, origins: int) -> Items:
        """The items that go on when the rule, begun at these origins, ends."""
        if origins & origins - 1:
            return self._resumed_by_several(rule, origins)
        origin = origins.bit_length() - 1
        if (rule, origin) not in self._resumptions:
            items: Items = {}
            ended = [rule]
            for callee in ended:
                for after, theirs in self._callers[origin][callee].items():
                    for place in self._open(after):
                        if not place.rule:
                            _merge(items, {place: theirs})
                            continue
                        if theirs & origins and place.rule not in ended:
                            ended.append(place.rule)
                        if earlier := theirs & ~origins:
                            _merge(items, self._resumed(place.rule, earlier))
            self._resumptions[rule, origin] = items
        return self._resumptions[rule, origin]

    def _unite_halves(self, rule: Rule, origins: int) -> Items:
        first, last = (origins & -origins).bit_length() - 1, origins.bit_length() - 1
        level = (first ^ last).bit_length() - 1
        middle = last >> level << level
        later = origins >> middle << middle
        return _merge(dict(self._resumed(rule, origins ^ later)), self._resumed(rule, later))

    def _open(self, start: Place) -> list[Place]:
        """The leaves, calls and ends that can be reached without reading a character."""
        if start.opened is None:
            start.opened, pending, seen = [], [start], {start}
            while pending:
                place = pending.pop()
                if place.inner is None:
                    place.inner = self._inner(place)
                if place in place.inner:
                    start.opened.append(place)
                fresh = set(place.inner) - seen
                seen |= fresh
                pending += fresh
        return start.opened

    def _inner(self, place: Place) -> list[Place]:
        """Where a place leads at once. A leaf, a call and an end lead to themselves."""
        after = place.after
        match place.node:
            case None:
                return [place]
            case Sequence(parts):
                for part in reversed(parts):
                    after = Place(part, after)
                return [after]
            case Choice(parts):
                return [Place(part, after) for part in parts]
            case Repeat(most=0):
                return [after]
            case Repeat(body, least, None) if least <= 1:
                loop = Place(body)
                loop.after = Place(place.node)
                loop.after.inner = [loop, after]
                return [loop if least else loop.after]
            case Repeat(body, least, most) if (most or least) <= _MAX_UNROLLED or _recursive(body):
                least = 0 if self._nullable(body) else least
                most = None if most is None or most > len(self._text) else most - 1
                return [Place(body, Place(Repeat(body, max(least - 1, 0), most), after)), *[after] * (not least)]
        return [place, after] if self._nullable(place.node) else [place]


def _recursive(node: Node) -> bool:
    return any(rule.recursive for rule in rules_in(node))


def _may_start(node: Node | None, character: str) -> bool:
    if isinstance(node, Literal):
        return node.text[:1] == character
    return node.admits(character) if isinstance(node, Character) else node is not None


def _merge(items: Items, more: Items) -> Items:
    for place, origins in more.items():
        items[place] = items[place] | origins if place in items else origins
    return items
