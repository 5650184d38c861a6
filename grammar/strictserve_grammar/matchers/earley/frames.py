"""The parser's stack, shared between all items that began at one place in the text."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

from strictserve_grammar.base import deadline
from strictserve_grammar.matchers.earley.network import Corner, Rule, Slot

Place = tuple[Slot, "Frame"]
Calls = frozenset[tuple[Rule, frozenset[Place]]]
"""Each rule that is called, with the places where its callers go on."""

corner_of = lru_cache(maxsize=1 << 10)(Corner)


class _Exit(NamedTuple):
    """The cheapest way to finish once a rule has ended: through one of the frame's calls, to one of its callers."""

    weight: float
    top: Rule
    caller: Place | None


class Frame:
    __slots__ = ("__weakref__", "_exits", "_tops", "corner", "returns")

    def __init__(self, calls: Calls) -> None:
        self.returns = dict(calls)
        self.corner = corner_of(frozenset(self.returns))
        self._tops: list[_Exit] = []
        self._exits: dict[Rule, _Exit] = {}

    def exit(self, rule: Rule) -> _Exit:
        if rule not in self._exits:
            if not self._tops:
                self._weigh_callers()
            ways = (
                way._replace(weight=way.weight + way.top.climbs[rule][0])
                for way in self._tops
                if rule in way.top.climbs
            )
            self._exits[rule] = min(ways, key=lambda way: way.weight)
        return self._exits[rule]

    def _weigh_callers(self) -> None:
        """From the outside in, so that deep nesting needs no deep recursion."""
        stack = [self]
        while stack:
            deadline.check()
            frame = stack.pop()
            if frame._tops:
                continue
            if outer := {caller for places in frame.returns.values() for _, caller in places if not caller._tops}:
                stack += [frame, *outer]
                continue
            callers = ((top, min(places, key=weight_from, default=None)) for top, places in frame.returns.items())
            frame._tops = [_Exit(weight_from(caller) if caller else 0, top, caller) for top, caller in callers]


_frames: WeakValueDictionary[Calls, Frame] = WeakValueDictionary()


def frame_of(calls: Calls) -> Frame:
    return _frames.get(calls) or _frames.setdefault(calls, Frame(calls))


def weight_from(place: Place) -> float:
    slot, frame = place
    return slot.weight + frame.exit(slot.rule).weight


def slots_to_end(start: Place) -> Iterator[Slot]:
    """The rests of the alternatives that `weight_from` adds up."""
    place: Place | None = start
    while place:
        slot: Slot | None = place[0]
        _, top, place = place[1].exit(place[0].rule)
        while slot:
            yield slot
            slot = top.climbs[slot.rule][1]
