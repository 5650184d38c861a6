"""Goes between a form's nodes and the JSON values that they allow."""

import json
from typing import Any

from strictserve.core.limits import MAX_RANGE
from strictserve_grammar.analysis import ArrayShape, Kind, Node, NumberSet, ObjectShape, Property, SchemaIR, StringSet

_MAX_DEPTH = 64
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def as_text(value: Any) -> str:
    """Values are told apart by their text, since Python takes 1 for true."""
    return _ENCODER.encode(value)


def comparable(value: Any) -> str:
    """The same for equal JSON values: 1 is 1.0, and is not true."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    return json.dumps(json.loads(as_text(value), parse_float=number), sort_keys=True)


def scalars_of(node: Node) -> list[Any] | None:
    """None unless they are listed, or in a small range."""
    values: list[Any] = list(node.literals)
    if node.numbers:
        ranged = NumberSet(node.numbers.spans).values(MAX_RANGE)
        if ranged is None:
            return None
        values += sorted({*ranged, *node.numbers.listed})
    if node.strings:
        if node.strings.inner.kind is not Kind.WORDS or node.strings.unsourced is not None:
            return None
        values += node.strings.inner.data
    return values


def constants_of(form: SchemaIR, index: int, depth: int = 0) -> list[Any] | None:
    """The node's values, if each of its arrays and objects can be one thing only."""
    node = form[index]
    values = scalars_of(node)
    if values is None or depth > _MAX_DEPTH:
        return None
    shapes: list[ArrayShape | ObjectShape] = [*node.arrays, *node.objects]
    for shape in shapes:
        if (children := _fixed_children(shape)) is None:
            return None
        parts = []
        for child in children:
            if (part := constants_of(form, child, depth + 1)) is None or len(part) != 1:
                return None
            parts += part
        if isinstance(shape, ArrayShape):
            values.append(parts)
        else:
            values.append({member.name: part for member, part in zip(shape.properties, parts, strict=True)})
    return list({as_text(value): value for value in values}.values())  # Alternatives may overlap.


def _fixed_children(shape: ArrayShape | ObjectShape) -> list[int] | None:
    if isinstance(shape, ArrayShape):
        return list(shape.prefix) if shape.min_items == shape.max_items == len(shape.prefix) else None
    is_fixed = not shape.extras and all(member.required for member in shape.properties)
    return [member.value for member in shape.properties] if is_fixed else None


def add_constant(nodes: list[Node], value: Any) -> int:
    """Appends nodes that allow this value only, and returns the place of the outermost."""
    if isinstance(value, dict):
        members = tuple(Property(name, add_constant(nodes, item), True) for name, item in value.items())
        node = Node(objects=(ObjectShape(members),))
    elif isinstance(value, list):
        items = tuple(add_constant(nodes, item) for item in value)
        node = Node(arrays=(ArrayShape(items, min_items=len(items), max_items=len(items)),))
    elif isinstance(value, str):
        node = Node(strings=StringSet.of_values([value]))
    elif value is None or isinstance(value, bool):
        node = Node(literals=(value,))
    else:
        node = Node(numbers=NumberSet.of_values([value]))
    nodes.append(node)
    return len(nodes) - 1
