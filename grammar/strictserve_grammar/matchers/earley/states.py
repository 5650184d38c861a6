"""An Earley parser without positions.

An item names its callers, not the place where it began. So a state does not change while a loop or a tail call goes
round, and equal states can share their masks.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from weakref import WeakValueDictionary

from strictserve_grammar.base import deadline
from strictserve_grammar.base.caches import MIB, byte_cache, count_shared
from strictserve_grammar.ir.scalars.terms import Term, either
from strictserve_grammar.matchers.earley import lexemes
from strictserve_grammar.matchers.earley.lexemes import Call, Lexeme, Special, merged
from strictserve_grammar.matchers.earley.network import Corner, Rule, Slot, cheapest_pieces
from strictserve_grammar.matchers.earley.tokenizer import Piece, PlanTokenizer

Place = tuple[Slot, "Frame"]
Calls = frozenset[tuple[Rule, frozenset[Place]]]
"""Each rule that is called, with the places where its callers go on."""

_FRAME_BYTES, _PLACE_BYTES = 1000, 200

corner_of = byte_cache(4 * MIB)(Corner)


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
        count_shared(_FRAME_BYTES + _PLACE_BYTES * sum(1 + len(places) for _, places in calls))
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
            count_shared(_PLACE_BYTES)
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


Item = tuple[Lexeme, Slot, Frame]
State = frozenset[Item]
"""Every terminal that may take the next byte, with the slot that it fills."""

DEAD: State = frozenset()


# A probe takes whatever starts like a JSON document. It finds the tokens that may reach into one.
PROBE = Slot(Rule(), None, Special.ANY_BYTES)  # type: ignore[arg-type]
PROBE.next = PROBE
_PROBE_FRAME = Frame(frozenset())


def start(top: Rule) -> State:
    return opened(frozenset([(top.cheapest, Frame(frozenset([(top, frozenset())])))]))


@byte_cache(32 * MIB)
def opened(places: frozenset[Place]) -> State:
    """The terminals that may come first from any of these places."""
    items: set[Item] = set()
    callers: defaultdict[Rule, list[Place]] = defaultdict(list)
    for slot, frame in _waiting(places):
        if slot.callee:
            callers[slot.callee].append((slot.next, frame))
        elif slot.lexeme is not None:
            items.add((slot.lexeme, slot, frame))
    if callers:
        frame = frame_of(frozenset((rule, _waiting(onward)) for rule, onward in callers.items()))
        items.update((slot.lexeme, slot, frame) for slot in frame.corner.terminals if slot.lexeme is not None)
    probes = [(lexeme.starts, PROBE, _PROBE_FRAME) for lexeme, _, _ in items if isinstance(lexeme, Call)]
    return frozenset(items.union(probes))


def _waiting(places: Iterable[Place]) -> frozenset[Place]:
    """The places before a symbol that these lead to with no text."""
    found: set[Place] = set()
    visited: set[Place] = set()
    stack = list(places)
    while stack:
        slot, frame = place = stack.pop()
        if place in visited:
            continue
        visited.add(place)
        if slot is not slot.rule.end:
            found.add(place)
            if slot.is_skippable:
                stack.append((slot.next, frame))
            continue
        deadline.check()
        stack += [(onward, frame) for onward in frame.corner.waiting[slot.rule]]
        found.update(frame.returns.get(slot.rule, ()))
    return frozenset(found)


def past(items: Iterable[Item]) -> State:
    """The state once these terminals have ended."""
    return opened(frozenset((slot.next, frame) for _, slot, frame in items))


def _closed(items: list[Item]) -> State:
    ended = [item for item in items if lexemes.can_end(item[0])]
    if not ended:
        return frozenset(items)
    state, going_on = past(ended), [item for item in items if not lexemes.can_end(item[0]) or lexemes.moves(item[0])]
    return _united(state.union(going_on)) if going_on else state


def _united(state: State) -> State:
    """A terminal that has begun at several places in the text becomes one item."""
    found: dict[Place, Term] = {}
    others, has_changed = [], False
    for item in state:
        lexeme, place = item[0], item[1:]
        if not isinstance(lexeme, Term):
            others.append(item)
        elif found.setdefault(place, lexeme) is not lexeme:
            found[place], has_changed = merged(either(found[place], lexeme)), True
    return frozenset([*others, *((term, *place) for place, term in found.items())]) if has_changed else state


@byte_cache(32 * MIB)
def step(state: State, byte: int) -> State:
    return _closed(
        [
            (rest, slot, frame)
            for lexeme, slot, frame in state
            for byte_set, rest in lexemes.moves(lexeme)
            if byte_set >> byte & 1
        ]
    )


def steps(state: State) -> Iterator[tuple[int, State]]:
    """Disjoint bit sets of bytes, each with the state after one of them."""
    takers: defaultdict[int, list[Item]] = defaultdict(list)
    for lexeme, slot, frame in state:
        for byte_set, rest in lexemes.moves(lexeme):
            takers[byte_set].append((rest, slot, frame))
    blocks: list[tuple[int, list[Item]]] = []
    taken = 0
    for byte_set, items in takers.items():
        if byte_set & taken:
            shared = [(block & byte_set, others + items) for block, others in blocks if block & byte_set]
            blocks = [(block & ~byte_set, others) for block, others in blocks if block & ~byte_set] + shared
        if byte_set & ~taken:
            blocks.append((byte_set & ~taken, items))
        taken |= byte_set
    return ((block, _closed(items)) for block, items in blocks)


@byte_cache(8 * MIB)
def split_calls(state: State) -> tuple[State, list[tuple[int, State]]]:
    """The state without its calls, and each schema that is called with the state after its document."""
    callers = defaultdict(list)
    for item in state:
        if isinstance(item[0], Call):
            callers[item[0].schema].append(item)
    if not callers:
        return state, []
    rest = frozenset(item for item in state if item[1] is not PROBE and not isinstance(item[0], Call))
    return rest, [(schema, past(items)) for schema, items in callers.items()]


def without_far_limits(state: State, length: int) -> State:
    """The states of a counted run are all new, but for text up to this length most of them are this one."""
    return frozenset(
        (lexemes.without_far_limits(lexeme, length) if isinstance(lexeme, Term) else lexeme, slot, frame)
        for lexeme, slot, frame in state
    )


def next_bytes(state: State) -> int:
    """As a bit set."""
    taken = 0
    for lexeme, _, _ in state:
        for byte_set, _ in lexemes.moves(lexeme):
            taken |= byte_set
    return taken


def weigh(item: Item, tokenizer: PlanTokenizer) -> float:
    lexeme, slot, frame = item
    return tokenizer.ending(lexeme)[0] + weight_from((slot.next, frame))


def finishing_pieces(item: Item, tokenizer: PlanTokenizer) -> Iterator[Piece]:
    """The text whose weight `weigh` gives."""
    lexeme, slot, frame = item
    yield tokenizer.ending(lexeme)[1]
    for rest in slots_to_end((slot.next, frame)):
        yield from cheapest_pieces(rest, tokenizer)
