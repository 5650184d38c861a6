"""Draws a schema's states and transitions as a Mermaid state diagram.

Commas between members are left out, and optional keys are drawn in the schema's order.
"""

import json
import math
import re
from collections import deque
from typing import Any

from strictserve_grammar.analysis import ROOT, ArrayShape, Node, ObjectShape, SchemaIR

MAX_TRANSITIONS = 400  # Mermaid draws at most 500.
_MAX_LISTED = 6
_LONGEST_TEXT = 30


def to_mermaid(form: SchemaIR) -> str:
    return _Drawing(form).text()


class _Drawing:
    """Breadth first, so that a large schema loses its deepest parts."""

    def __init__(self, form: SchemaIR) -> None:
        self._form = form
        self._lines: list[str] = []
        self._states = 0
        self._values: deque[tuple[int, str, str, dict[int, str]]] = deque([(ROOT, "[*]", "[*]", {})])

    def text(self) -> str:
        while self._values:
            index, start, end, outer = self._values.popleft()
            node = self._form[index]
            if scalars := _scalars(node):
                self._arrow(start, end, " | ".join(scalars))
            if index in outer:
                self._arrow(start, end, f"again from {outer[index]}")
                continue
            outer = {**outer, index: "the start" if index == ROOT else start}
            shapes: list[ArrayShape | ObjectShape] = [*node.arrays, *node.objects]
            for shape in shapes:
                if self._is_full():
                    self._arrow(start, end, "more, not drawn")
                    break
                if isinstance(shape, ArrayShape):
                    self._array(shape, start, end, outer)
                else:
                    self._object(shape, start, end, outer)
        return "\n".join(["stateDiagram-v2", "    direction LR", *self._lines])

    def _object(self, shape: ObjectShape, start: str, end: str, outer: dict[int, str]) -> None:
        state = self._arrow(start, self._state(), "{")
        for position, (name, value, required) in enumerate(shape.properties):
            if self._is_full():
                state = self._arrow(state, self._state(), f"{len(shape.properties) - position} more keys, not drawn")
                break
            keyed, after = self._arrow(state, self._state(), _label(name)), self._state()
            self._values.append((value, keyed, after, outer))
            state = after if required else self._arrow(state, after, "left out")
        for extra in shape.extras:
            self._values.append((extra.value, self._arrow(state, self._state(), "another key"), state, outer))
        self._arrow(state, end, "}")

    def _array(self, shape: ArrayShape, start: str, end: str, outer: dict[int, str]) -> None:
        state = self._arrow(start, self._state(), "[")
        for position, item in enumerate(shape.prefix):
            if self._is_full():
                state = self._arrow(state, self._state(), "more items, not drawn")
                break
            if position >= shape.min_items:
                self._arrow(state, end, "]")
            self._values.append((item, state, state := self._state(), outer))
        tail = dict.fromkeys(
            item for item in (shape.items, *(kind.value for kind in shape.counted)) if item is not None
        )
        self._values += [(item, state, state, outer) for item in tail]
        most = "any number of" if shape.max_items is None else shape.max_items
        is_counted = shape.min_items or shape.max_items
        self._arrow(state, end, f"] after {shape.min_items} to {most} items" if tail and is_counted else "]")

    def _is_full(self) -> bool:
        return len(self._lines) + 2 * len(self._values) > MAX_TRANSITIONS

    def _state(self) -> str:
        self._states += 1
        return f"s{self._states}"

    def _arrow(self, start: str, end: str, label: str) -> str:
        self._lines.append(f"    {start} --> {end}: {label}")
        return end


def _scalars(node: Node) -> list[str]:
    labels = [json.dumps(literal) for literal in node.literals]
    if node.numbers:
        is_whole = all(span.step and span.step.denominator == 1 for span in node.numbers.spans)
        listed = None if node.numbers.spans else node.numbers.values(_MAX_LISTED)
        labels += map(_label, listed) if listed else ["integer" if is_whole and node.numbers.spans else "number"]
    if node.strings:
        texts = node.strings.values(_MAX_LISTED) if node.strings.inner.plain else None
        longest = node.strings.inner.longest
        labels += map(_label, texts) if texts else ["string" + f" of at most {longest}" * (longest < math.inf)]
    return labels


def _label(value: Any) -> str:
    """With entity codes, so that a name cannot be read as Mermaid or as HTML."""
    if not isinstance(value, str):
        return json.dumps(value)
    text = value if len(value) <= _LONGEST_TEXT else value[:_LONGEST_TEXT] + "..."
    return '"' + re.sub(r"[^\w.-]", lambda found: f"#{ord(found[0])};", text) + '"'
