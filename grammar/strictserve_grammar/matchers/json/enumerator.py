"""The values of each node of a schema IR: the smallest, and as many distinct ones as anybody asks for."""

import heapq
from collections.abc import Iterator
from itertools import chain, count, islice
from threading import RLock
from typing import Generic, NamedTuple, TypeVar

from strictserve_grammar.base.caches import MIB, byte_cache
from strictserve_grammar.base.seen import Seen, added, holds
from strictserve_grammar.ir.scalars.cursor import Cursor
from strictserve_grammar.ir.schema import ArrayShape, Node
from strictserve_grammar.matchers.json.containers import (
    LITERALS,
    ArrayState,
    ContainerState,
    Nodes,
    ObjectState,
    item_nodes,
)
from strictserve_grammar.matchers.json.reader import bare_identity, container_identity
from strictserve_grammar.matchers.json.sources import SourceCursor
from strictserve_grammar.vocab.token_index import TokenIndex

_MAX_FRUITLESS_STEPS = 2000

Step = tuple["Value", ContainerState, Seen]


Item = TypeVar("Item")
LONGEST_PLAN = 1 << 20


class Value(NamedTuple):
    """A value, or an object's key with its value. `weight` is about its count of tokens."""

    text: bytes
    identity: bytes
    weight: float = 0


class Stream(Generic[Item]):
    """A sequence that is computed only as far as it is read, and only once."""

    def __init__(self, source: Iterator[Item], lock: RLock) -> None:
        self._source, self._lock = source, lock
        self._items: list[Item] = []
        self._running = False

    def __iter__(self) -> Iterator[Item]:
        for index in count():
            if not self.has(index + 1):
                return
            yield self._items[index]

    def has(self, length: int) -> bool:
        """Whether there are so many items. A source that reads its own stream sees only those it has given."""
        if len(self._items) >= length:
            return True
        with self._lock:
            if not self._running:
                self._running = True
                try:
                    while len(self._items) < length and (item := next(self._source, None)) is not None:
                        self._items.append(item)
                finally:
                    self._running = False
            return len(self._items) >= length


class ValueEnumerator:
    def __init__(self, nodes: Nodes, token_index: TokenIndex) -> None:
        self.nodes, self.token_index = nodes, token_index
        self._lock = RLock()
        self._smallest: dict[int, Value | None] = {}
        self._estimates: dict[int, Value | None] = {}
        self._values: dict[int, Stream[Value]] = {}
        self._keys: dict[Cursor | SourceCursor, Stream[bytes]] = {}
        self._remembered_closing = byte_cache(MIB // 4)(self._closing)

    def smallest(self, node: int) -> Value | None:
        """The value with about the fewest tokens. None if uniqueness leaves the node none, or only enormous ones."""
        if node in self._smallest:
            return self._smallest[node]
        with self._lock:
            if node not in self._estimates and node not in self._smallest:
                self._solve(node)
            return self._smallest.get(node) or self._estimates.get(node)

    def values(self, node: int) -> Stream[Value]:
        """Distinct values, the small ones first."""
        with self._lock:
            if node not in self._values:
                self._values[node] = Stream(self._distinct_values(node), self._lock)
            return self._values[node]

    def keys(self, cursor: Cursor | SourceCursor) -> Stream[bytes]:
        if cursor not in self._keys:
            self._keys[cursor] = Stream((b'"%b"' % ending for ending in cursor.endings()), self._lock)
        return self._keys[cursor]

    def ending(self, cursor: Cursor | SourceCursor) -> bytes | None:
        """The token index remembers endings for all requests, so it must not be shown a source."""
        return self.token_index.ending(cursor) if isinstance(cursor, Cursor) else cursor.ending()

    def closing(self, container: ContainerState, seen: Seen) -> bytes | None:
        """The text of the fewest members that let the container close."""
        shape = container.rules.shape
        needs_fresh = shape.unique if isinstance(shape, ArrayShape) else shape.min_properties or shape.needs_extra
        return self._remembered_closing(container, seen if needs_fresh else ())

    def rests(self, start: ContainerState, start_seen: Seen) -> Iterator[list[Value]]:
        """The ways to go on to the end of a container: the cheapest, and then all others, roughly by length."""
        if (rest := fewest_members(self, start, start_seen)) is None:
            return
        yield rest
        queue: list[tuple[int, int, list[Value], Iterator[Step]]] = []
        order, visited = count(), set()

        def push(length: int, members: list[Value], steps: Iterator[Step]) -> None:
            heapq.heappush(queue, (length, next(order), members, steps))

        for steps in self._steps(start, start_seen):
            push(0, [], steps)
        fruitless = 0
        while queue and fruitless < _MAX_FRUITLESS_STEPS:
            _, _, before, steps = heapq.heappop(queue)
            if not (step := next(steps, None)):
                continue
            member, container, seen = step
            members, fruitless = [*before, member], fruitless + 1
            identities = tuple(member.identity for member in members)
            visit = (container, identities if isinstance(container, ArrayState) else frozenset(identities))
            rest = None if visit in visited else fewest_members(self, container, seen)
            length = sum(len(member.text) + 2 for member in members + (rest or []))
            push(length, before, steps)
            if rest is not None:
                fruitless = 0
                visited.add(visit)
                yield members + rest
                for further in self._steps(container, seen):
                    push(length, members, further)

    def _closing(self, container: ContainerState, seen: Seen) -> bytes | None:
        members = fewest_members(self, container, seen)
        return None if members is None else b", ".join(member.text for member in members)

    def _steps(self, container: ContainerState, seen: Seen) -> list[Iterator[Step]]:
        """For each kind of member that may come next, its values."""
        if isinstance(container, ArrayState):
            return [self._items(node, after, seen) for node, after in container.steps()]
        rules = container.rules
        listed = [iter([rules.keys[index]]) for index in set_bits(rules.every & ~container.passed)]
        extras = [iter(self.keys(keys)) for keys, node in rules.extras if self.smallest(node)]

        def entries(keys: Iterator[bytes]) -> Iterator[Step]:
            for key in (key for key in keys if not holds(seen, key)):
                if not (slot := container.take(key)):
                    return
                yield from ((entry(key, value), slot[1], added(seen, key)) for value in self.values(slot[0]))

        return [entries(keys) for keys in listed + extras]

    def _items(self, node: int, after: ArrayState, seen: Seen) -> Iterator[Step]:
        for value in self.values(node):
            if not after.rules.unique:
                yield value, after, seen
            elif not holds(seen, value.identity):
                yield value, after, added(seen, value.identity)

    def _distinct_values(self, node: int) -> Iterator[Value]:
        if not (smallest := self.smallest(node)):
            return
        opening, given = self.nodes[node], set()
        kinds = [
            (Value(text, bare_identity(text)) for text in opening.bare.endings()),
            *((Value(key, key) for key in self.keys(cursor)) for cursor in opening.strings),
            *(self._containers(b"]", container) for container in opening.arrays),
            *(self._containers(b"}", container) for container in opening.objects),
        ]
        for value in chain([smallest], heapq.merge(*kinds, key=lambda value: len(value.text))):
            if value.identity not in given:
                given.add(value.identity)
                yield value

    def _containers(self, closer: bytes, container: ContainerState) -> Iterator[Value]:
        return (container_value(closer, members) for members in self.rests(container, ()))

    def _solve(self, start: int) -> None:
        """Nodes may need each other, so their smallest values are improved in rounds until none changes."""
        order, is_cyclic = self._needed_first(start)
        self._estimates |= dict.fromkeys(order)
        kept_values = self._values
        try:
            improved = True
            while improved:
                improved, self._values = False, {}
                for node in order:
                    best, known = self._best_value(node), self._estimates[node]
                    if best and (not known or best.weight < known.weight):
                        self._estimates[node], improved = best, is_cyclic
            self._smallest |= {node: self._estimates[node] for node in order}
        finally:
            self._values = kept_values
            for node in order:
                del self._estimates[node]

    def _needed_first(self, start: int) -> tuple[list[int], bool]:
        ir = self.nodes.ir
        done: dict[int, None] = {}
        path, is_cyclic = {start: _needed_nodes(ir[start])}, False
        while path:
            node = next(reversed(path))
            child = next(path[node], None)
            if child is None:
                del path[node]
                done[node] = None
            elif child in path:
                is_cyclic = True
            elif child not in done and child not in self._smallest and child not in self._estimates:
                path[child] = _needed_nodes(ir[child])
        return list(done), is_cyclic

    def _best_value(self, node: int) -> Value | None:
        opening, options = self.nodes[node], []
        for literal in opening.node.literals:
            options.append(Value(LITERALS[literal].encode(), LITERALS[literal].encode()))
        if (text := self.token_index.ending(opening.number)) is not None:
            options.append(Value(text, bare_identity(text)))
        if (
            opening.string.term.shortest <= LONGEST_PLAN
            and (text := self.token_index.ending(opening.string)) is not None
        ):
            options.append(Value(b'"%b"' % text, b'"%b"' % text))
        if opening.source:
            options.append(Value(text := b'"%b"' % opening.source.ending(), text))
        for closer, containers in ((b"]", opening.arrays), (b"}", opening.objects)):
            rests = (fewest_members(self, container, ()) for container in containers)
            options += [container_value(closer, members) for members in rests if members is not None]
        weighed = (value._replace(weight=self.token_index.cost(b" %b," % value.text)) for value in options)
        return min(weighed, key=lambda value: (value.weight, len(value.text)), default=None)


def _needed_nodes(node: Node) -> Iterator[int]:
    """The nodes that the smallest value of this one may hold."""
    for array in node.arrays:
        if array.min_items or array.counted:
            yield from item_nodes(array)
    for shape in node.objects:
        padded = shape.needs_extra or shape.min_properties > 0
        yield from (member.value for member in shape.properties if member.required or padded)
        yield from (extra.value for extra in shape.extras if padded)


def entry(key: bytes, value: Value) -> Value:
    return Value(key + b": " + value.text, key + value.identity, value.weight + len(key) / 4)


def container_value(closer: bytes, members: list[Value]) -> Value:
    text = (b"{" if closer == b"}" else b"[") + b", ".join(member.text for member in members) + closer
    return Value(text, container_identity(closer, (member.identity for member in members)))


def fewest_members(source: ValueEnumerator, state: ContainerState, seen: Seen) -> list[Value] | None:
    """The fewest and cheapest members that let an open object or array close."""
    if state.can_close:
        return []
    members = _entries(source, state, seen) if isinstance(state, ObjectState) else _items(source, state, seen)
    return members if members and sum(len(member.text) for member in members) <= LONGEST_PLAN else None


def set_bits(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def _entries(source: ValueEnumerator, container: ObjectState, seen: Seen) -> list[Value] | None:
    rules, shape = container.rules, container.rules.shape

    def listed(bits: int) -> list[tuple[int, Value]]:
        values = ((index, source.smallest(shape.properties[index].value)) for index in set_bits(bits))
        return [(index, entry(rules.keys[index], value)) for index, value in values if value]

    def extras(keys: Cursor, node: int) -> Iterator[tuple[int, Value]]:
        if value := source.smallest(node):
            yield from ((len(rules.keys), entry(key, value)) for key in source.keys(keys) if not holds(seen, key))

    def weight(member: tuple[int, Value]) -> float:
        return member[1].weight

    chosen = listed(container.missing)
    owes_extra = shape.needs_extra and not container.has_extra
    needed = max(len(chosen) + owes_extra, shape.min_properties - container.size)
    if len(chosen) < container.missing.bit_count() or needed > LONGEST_PLAN // 8:
        return None
    if len(chosen) < needed:
        fresh = heapq.merge(*(extras(keys, node) for keys, node in rules.extras), key=weight)
        chosen += islice(fresh, owes_extra)
        if len(chosen) < container.missing.bit_count() + owes_extra:
            return None
        optional = sorted(listed(rules.every & ~container.passed & ~rules.required), key=weight)
        chosen += islice(heapq.merge(optional, fresh, key=weight), needed - len(chosen))
    return [value for _, value in sorted(chosen, key=lambda member: member[0])] if len(chosen) == needed else None


def _items(source: ValueEnumerator, container: ArrayState, seen: Seen) -> list[Value] | None:
    if (slots := _item_slots(source, container)) is None:
        return None
    if container.rules.unique:
        return _distinct(source, slots, seen)
    smallest = {slot: source.smallest(slot[0]) for slot in set(slots)}
    items = [item for slot in slots if (item := smallest[slot])]
    return items if len(items) == len(slots) else None


def _item_slots(source: ValueEnumerator, container: ArrayState) -> list[tuple[int, ...]] | None:
    """For each item that must still come, the nodes that it may be, the cheapest first."""
    shape, owed = container.rules.shape, container.owed
    if max(shape.min_items, sum(owed)) > LONGEST_PLAN // 2:
        return None
    slots: list[tuple[int, ...]] = [
        (node,) for node in shape.prefix[container.size : None if any(owed) else shape.min_items]
    ]
    rooms: list[tuple[int, int | None]] = [] if shape.items is None else [(shape.items, None)]
    for kind, written, missing in zip(shape.counted, container.counts, owed, strict=True):
        slots += [(kind.value,)] * missing
        rooms.append((kind.value, None if kind.most is None else kind.most - written - missing))
    if container.size + len(slots) < shape.min_items:
        weights = {node: value.weight for node, _ in rooms if (value := source.smallest(node))}
        rooms = sorted((room for room in rooms if room[0] in weights), key=lambda room: weights[room[0]])
        unlimited = [node for node, room in rooms if room is None]
        for node, room in rooms:
            missing = shape.min_items - container.size - len(slots)
            slots += [tuple(dict.fromkeys([node, *unlimited]))] * (missing if room is None else min(missing, room))
    size = container.size + len(slots)
    return slots if shape.min_items <= size and (shape.max_items is None or size <= shape.max_items) else None


def _distinct(source: ValueEnumerator, slots: list[tuple[int, ...]], seen: Seen) -> list[Value] | None:
    """Matches slots to values that are new. A slot whose values are all taken moves another slot on."""
    owners: dict[bytes, int] = {}
    chosen: dict[int, Value] = {}

    def candidates(slot: tuple[int, ...]) -> Iterator[Value]:
        return (value for value in chain.from_iterable(map(source.values, slot)) if not holds(seen, value.identity))

    untried = {slot: candidates(slot) for slot in set(slots)}

    def assign(index: int, moved: set[tuple[int, ...]]) -> bool:
        slot = slots[index]
        value = next((value for value in untried[slot] if value.identity not in owners), None)
        if value is None and slot not in moved:
            moved.add(slot)
            value = next((value for value in candidates(slot) if assign(owners[value.identity], moved)), None)
        if value:
            owners[value.identity], chosen[index] = index, value
        return value is not None

    return list(chosen.values()) if all(assign(index, set()) for index in range(len(slots))) else None
