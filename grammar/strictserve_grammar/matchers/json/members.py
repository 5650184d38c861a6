"""The fewest and cheapest members that let an open object or array close."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple, Protocol

from strictserve_grammar.base.seen import Seen, holds
from strictserve_grammar.ir.scalars.cursor import Cursor
from strictserve_grammar.matchers.json.containers import ArrayState, ContainerState, ObjectState
from strictserve_grammar.matchers.json.stack import container_identity

LONGEST_PLAN = 1 << 20


class Value(NamedTuple):
    """A value, or an object's key with its value. `weight` is about its count of tokens."""

    text: bytes
    identity: bytes
    weight: float = 0


class Source(Protocol):
    def smallest(self, node: int) -> Value | None: ...
    def values(self, node: int) -> Iterable[Value]: ...
    def keys(self, cursor: Cursor) -> Iterable[bytes]: ...


def entry(key: bytes, value: Value) -> Value:
    return Value(key + b": " + value.text, key + value.identity, value.weight + len(key) / 4)


def container_value(closer: bytes, members: list[Value]) -> Value:
    text = (b"{" if closer == b"}" else b"[") + b", ".join(member.text for member in members) + closer
    return Value(text, container_identity(closer, (member.identity for member in members)))


def fewest_members(source: Source, container: ContainerState, seen: Seen) -> list[Value] | None:
    if container.can_close:
        return []
    members = (
        _entries(source, container, seen) if isinstance(container, ObjectState) else _items(source, container, seen)
    )
    return members if members and sum(len(member.text) for member in members) <= LONGEST_PLAN else None


def set_bits(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def _entries(source: Source, container: ObjectState, seen: Seen) -> list[Value] | None:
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


def _items(source: Source, container: ArrayState, seen: Seen) -> list[Value] | None:
    if (slots := _item_slots(source, container)) is None:
        return None
    if container.rules.unique:
        return _distinct(source, slots, seen)
    smallest = {slot: source.smallest(slot[0]) for slot in set(slots)}
    items = [item for slot in slots if (item := smallest[slot])]
    return items if len(items) == len(slots) else None


def _item_slots(source: Source, container: ArrayState) -> list[tuple[int, ...]] | None:
    """For each item that must still come, the nodes that it may be, the cheapest first."""
    shape, owed = container.rules.shape, container.owed
    if max(shape.min_items, sum(owed)) > LONGEST_PLAN // 2:
        return None
    slots: list[tuple[int, ...]] = [
        (node,) for node in shape.prefix[container.size : None if any(owed) else shape.min_items]
    ]
    rooms: list[tuple[int, int | None]] = [] if shape.items is None else [(shape.items, None)]
    for kind, count, missing in zip(shape.counted, container.counts, owed, strict=True):
        slots += [(kind.value,)] * missing
        rooms.append((kind.value, None if kind.most is None else kind.most - count - missing))
    if container.size + len(slots) < shape.min_items:
        weights = {node: value.weight for node, _ in rooms if (value := source.smallest(node))}
        rooms = sorted((room for room in rooms if room[0] in weights), key=lambda room: weights[room[0]])
        unlimited = [node for node, room in rooms if room is None]
        for node, room in rooms:
            missing = shape.min_items - container.size - len(slots)
            slots += [tuple(dict.fromkeys([node, *unlimited]))] * (missing if room is None else min(missing, room))
    size = container.size + len(slots)
    return slots if shape.min_items <= size and (shape.max_items is None or size <= shape.max_items) else None


def _distinct(source: Source, slots: list[tuple[int, ...]], seen: Seen) -> list[Value] | None:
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
