"""Removes from a table of nodes all that no finite document satisfies, so that no path leads to a dead end."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

from strictserve_grammar.frontends.schema.alternatives import lower
from strictserve_grammar.ir.schema import ROOT, ArrayShape, Counted, Extra, Node, ObjectShape, Property, SchemaIR

Shape = TypeVar("Shape", ArrayShape, ObjectShape)


def satisfiable(nodes: Sequence[Node]) -> set[int]:
    """The nodes that have a finite value. Children mostly follow their parents, so one pass backwards finds most."""
    live: set[int] = set()
    pending = set(range(len(nodes)))
    parents: dict[int, list[int]] = defaultdict(list)
    while pending:
        woken: set[int] = set()
        for index in sorted(pending, reverse=True):
            if _has_value(nodes[index], live):
                live.add(index)
                woken.update(parents.pop(index, ()))
            else:
                for child in set(_children(nodes[index])) - live:
                    parents[child].append(index)
        pending = woken - live
    return live


def prune(nodes: Sequence[Node], live: set[int]) -> SchemaIR:
    """The live nodes that the root reaches, in their old order."""
    kept = {ROOT: _trim(nodes[ROOT], live)}
    reached = [ROOT]
    for index in reached:
        for child in _children(kept[index]):
            if child not in kept:
                kept[child] = _trim(nodes[child], live)
                reached.append(child)
    numbers = {index: number for number, index in enumerate(sorted(kept))}
    if len(kept) == len(nodes):
        return tuple(kept[index] for index in numbers)
    return tuple(_renumber(kept[index], numbers) for index in numbers)


def subtree(ir: SchemaIR, root: Node) -> SchemaIR:
    """The IR of one value. `root` names its children by their indexes in `ir`."""
    nodes = [root]
    numbers: dict[int, int] = {}
    for node in nodes:
        for child in _children(node):
            if numbers.setdefault(child, len(nodes)) == len(nodes):
                nodes.append(ir[child])
    return tuple(_renumber(node, numbers) for node in nodes)


def _children(node: Node) -> Iterator[int]:
    for array in node.arrays:
        yield from array.prefix
        yield from (counted.value for counted in array.counted)
        if array.items is not None:
            yield array.items
    for shape in node.objects:
        yield from (member.value for member in shape.properties)
        yield from (extra.value for extra in shape.extras)


def _has_value(node: Node, live: set[int]) -> bool:
    return bool(node.literals or node.numbers or node.strings) or any(_trim(node, live))


def _trim(node: Node, live: set[int]) -> Node:
    literals, numbers, strings, arrays, objects = node
    if not arrays and not objects:
        return node
    arrays = _distinct([_trim_array(shape, live) for shape in arrays])
    return Node(literals, numbers, strings, arrays, _distinct([_trim_object(shape, live) for shape in objects]))


def _distinct(shapes: list[Shape | None]) -> tuple[Shape, ...]:
    return tuple(filter(None, shapes if len(shapes) < 2 else dict.fromkeys(shapes)))


def _trim_object(shape: ObjectShape, live: set[int]) -> ObjectShape | None:
    properties = tuple([member for member in shape.properties if member.value in live])
    extras = tuple([extra for extra in shape.extras if extra.value in live])
    intact = len(properties) == len(shape.properties) and len(extras) == len(shape.extras)
    if intact and not shape.min_properties and shape.max_properties is None and not shape.needs_extra:
        return shape
    required = sum(member.required for member in shape.properties)
    if sum(member.required for member in properties) < required or (shape.needs_extra and not extras):
        return None
    most = lower(shape.max_properties, None if extras else len(properties))
    if most is not None and most < max(shape.min_properties, required + shape.needs_extra):
        return None
    if most == required + shape.needs_extra:
        properties = tuple(member for member in properties if member.required)
    return shape._replace(properties=properties, extras=() if most == required else extras)


def _trim_array(shape: ArrayShape, live: set[int]) -> ArrayShape | None:
    prefix, items = shape.prefix, shape.items if shape.items in live else None
    counted = tuple(kind for kind in shape.counted if kind.value in live and _has_room(kind))
    reach = next((position for position, value in enumerate(prefix) if value not in live), None)
    most = lower(shape.max_items, reach)
    if items is None and all(kind.most is not None for kind in counted):
        most = lower(most, len(prefix) + sum(kind.most or 0 for kind in counted))
    owed = sum(kind.least for kind in shape.counted)
    least = max(shape.min_items, len(prefix) + owed if owed else 0)
    if sum(kind.least for kind in counted) < owed or (most is not None and most < least):
        return None
    if most is not None and most <= len(prefix):
        return ArrayShape(prefix[:most], None, (), least, most, shape.unique and most > 1)
    return ArrayShape(prefix, items, counted, least, most, shape.unique and most != 1)


def _has_room(kind: Counted) -> bool:
    return kind.most is None or kind.most >= max(kind.least, 1)


def _renumber(node: Node, numbers: dict[int, int]) -> Node:
    if not node.arrays and not node.objects:
        return node
    arrays = tuple(
        shape._replace(
            prefix=tuple(numbers[value] for value in shape.prefix),
            items=None if shape.items is None else numbers[shape.items],
            counted=tuple(Counted(numbers[value], least, most) for value, least, most in shape.counted),
        )
        for shape in node.arrays
    )
    objects = tuple(
        shape._replace(
            properties=tuple(Property(name, numbers[value], required) for name, value, required in shape.properties),
            extras=tuple(Extra(keys, numbers[value]) for keys, value in shape.extras),
        )
        for shape in node.objects
    )
    return node._replace(arrays=arrays, objects=objects)
