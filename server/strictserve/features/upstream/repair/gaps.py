"""Cuts a fitted original into gaps: small documents that hold its holes, each of which the model writes by itself.

A gap is one object or array with holes, inside the keys that lead to it, with a few of the values that it keeps. So an
original may be far longer than the local model's context, and no kept value is ever taken back from the model.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from strictserve.features.scoring.values import add_constant
from strictserve.features.upstream.repair.fits import ArrayFit, Fit, Hole, Kept, ObjectFit, Score
from strictserve.features.upstream.repair.values import spell
from strictserve_grammar.analysis import (
    ROOT,
    ArrayShape,
    Extra,
    Node,
    NumberSet,
    ObjectShape,
    Property,
    SchemaIR,
    StringSet,
    prune,
    satisfiable,
)

_HOLES_A_GAP = 12
_CONTEXT_CHARACTERS = 200
_CONTEXT_VALUES = 16

Step = str | int


@dataclass(frozen=True)
class Gap:
    path: tuple[Step, ...]
    fit: Fit
    shown: tuple[Step, ...] | None = None
    """Which of its parts, or None for all."""

    def form(self, form: SchemaIR) -> SchemaIR | None:
        """None if no document fills the gap."""
        nodes = [Node(), *map(_closed_and_moved, form)]
        place = _add(nodes, self.fit, self.shown)
        for step in reversed(self.path):
            nodes.append(_object([(step, place)]) if isinstance(step, str) else _array([place], unique=False))
            place = len(nodes) - 1
        nodes[ROOT] = nodes[place]
        live = satisfiable(nodes)
        return prune(nodes, live) if ROOT in live else None

    def fill(self, written: Any) -> None:
        for step in self.path:
            written = written[step if isinstance(step, str) else 0]
        _fill(self.fit, written, self.shown)

    def wrong_values(self) -> str:
        holes = [part for _, part in _parts(self.fit, self.shown) if isinstance(part, Hole)]
        return "\n".join(f"{change.pointer}: {change.was}" for hole in holes for change in hole.changes if change.was)


def gaps_in(fit: Fit, path: tuple[Step, ...] = ()) -> Iterator[Gap]:
    if fit.is_whole:
        return
    # The grammar can keep items apart only if it holds them all.
    if isinstance(fit, Hole) or (isinstance(fit, ArrayFit) and fit.unique):
        yield Gap(path, fit)
        return
    parts = fit.parts()
    holes = [number for number, (_, part) in enumerate(parts) if isinstance(part, Hole)]
    if isinstance(fit, ObjectFit) and fit.lacking:
        yield Gap(path, fit, _with_context(parts, holes))
    else:
        for start in range(0, len(holes), _HOLES_A_GAP):
            yield Gap(path, fit, _with_context(parts, holes[start : start + _HOLES_A_GAP]))
    for step, part in parts:
        if not isinstance(part, Hole):
            yield from gaps_in(part, (*path, step))


def _with_context(parts: list[tuple[Step, Fit]], holes: list[int]) -> tuple[Step, ...]:
    """The holes, and the nearest short values before the last of them."""
    shown, room = set(holes), _CONTEXT_CHARACTERS
    for number in reversed(range(holes[-1] if holes else len(parts))[-_CONTEXT_VALUES:]):
        step, part = parts[number]
        if part.is_whole and (size := len(spell({str(step): part.value()}))) <= room:
            shown.add(number)
            room -= size
    return tuple(parts[number][0] for number in sorted(shown))


def _parts(fit: Fit, shown: tuple[Step, ...] | None) -> list[tuple[Step, Fit]]:
    parts = dict(fit.parts())
    return list(parts.items()) if shown is None else [(step, parts[step]) for step in shown]


def _add(nodes: list[Node], fit: Fit, shown: tuple[Step, ...] | None = None) -> int:
    if fit.is_whole:
        return add_constant(nodes, json.loads(spell(fit.value())))
    if isinstance(fit, Hole):
        if not (fit.endings or fit.options):
            return fit.place + 1
        node = Node(strings=fit.endings) if fit.endings else _any_of(nodes, json.loads(spell(list(fit.options))))
    elif isinstance(fit, ArrayFit):
        node = _array([_add(nodes, part) for _, part in _parts(fit, shown)], fit.unique)
    else:
        assert isinstance(fit, ObjectFit)
        node = _object([(str(step), _add(nodes, part)) for step, part in _parts(fit, shown)], fit.lacking, fit.extras)
    nodes.append(node)
    return len(nodes) - 1


def _fill(fit: Fit, written: Any, shown: tuple[Step, ...] | None = None) -> None:
    if isinstance(fit, Hole):
        fit.written = written
    elif not fit.is_whole:
        parts = _parts(fit, shown)
        for number, (step, part) in enumerate(parts):
            _fill(part, written[step if isinstance(step, str) else number])
        if isinstance(fit, ObjectFit):
            fit.members |= {name: Kept(value, score=Score()) for name, value in list(written.items())[len(parts) :]}


def _object(members: list[tuple[str, int]], lacking: int = 0, extras: Sequence[Extra] = ()) -> Node:
    shape = ObjectShape(tuple(Property(name, place, True) for name, place in members))
    if lacking:
        count, moved = len(members) + lacking, tuple(Extra(keys, place + 1) for keys, place in extras)
        shape = shape._replace(extras=moved, min_properties=count, max_properties=count, needs_extra=True)
    return Node(objects=(shape,))


def _array(places: list[int], unique: bool) -> Node:
    return Node(arrays=(ArrayShape(tuple(places), min_items=len(places), max_items=len(places), unique=unique),))


def _any_of(nodes: list[Node], values: list[Any]) -> Node:
    places = [add_constant(nodes, value) for value in values]
    numbers = [value for value in values if isinstance(value, int | float) and not isinstance(value, bool)]
    strings = [value for value in values if isinstance(value, str)]
    return Node(
        tuple(literal for place in places for literal in nodes[place].literals),
        NumberSet.of_values(numbers) if numbers else None,
        StringSet.of_values(strings) if strings else None,
        tuple(shape for place in places for shape in nodes[place].arrays),
        tuple(shape for place in places for shape in nodes[place].objects),
    )


def _closed_and_moved(node: Node) -> Node:
    """An original may have unlisted keys, but the model adds none needlessly. Every place moves up for the new root."""
    arrays = tuple(
        shape._replace(
            prefix=tuple(place + 1 for place in shape.prefix),
            items=None if shape.items is None else shape.items + 1,
            counted=tuple(kind._replace(value=kind.value + 1) for kind in shape.counted),
        )
        for shape in node.arrays
    )
    objects = tuple(
        shape._replace(
            properties=tuple(member._replace(value=member.value + 1) for member in shape.properties),
            extras=tuple(Extra(keys, place + 1) for keys, place in shape.extras if _needs_extras(shape)),
            any_order=False,
        )
        for shape in node.objects
    )
    return node._replace(arrays=arrays, objects=objects)


def _needs_extras(shape: ObjectShape) -> bool:
    return shape.needs_extra or len(shape.properties) < max(1, shape.min_properties)
