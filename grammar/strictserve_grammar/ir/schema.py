"""The schema IR: what a schema means once references, negations and combinators are gone.

It is a table of nodes that name each other by index, so it may be recursive and still pickles flat. It is pruned:
every node, shape, property and extra in it can be satisfied by a finite document.

Text is laid out as `json.dumps(value, ensure_ascii=False)` lays it out.
"""

from typing import NamedTuple

from strictserve_grammar.ir.scalars import NumberSet, StringSet
from strictserve_grammar.ir.scalars.terms import Kind, Term

ROOT = 0


class Property(NamedTuple):
    name: str
    value: int
    required: bool


class Extra(NamedTuple):
    """Keys that an object does not list. `keys` holds no listed name and no key of another extra."""

    keys: StringSet
    value: int


class ObjectShape(NamedTuple):
    """Properties in the order given and then any extras, unless the last three fields free the order."""

    properties: tuple[Property, ...] = ()
    extras: tuple[Extra, ...] = ()
    min_properties: int = 0
    max_properties: int | None = None
    needs_extra: bool = False
    any_order: bool = False
    optional_anywhere: bool = False
    """Only the required properties keep their order, among themselves."""
    early: tuple[tuple[str, int], ...] = ()
    """With `optional_anywhere`: required keys that may come before their turn, once the first so many others have."""

    def waits(self) -> dict[str, int]:
        """For each required key in order, how many of the first required keys must come before it."""
        early, names = dict(self.early), (member.name for member in self.properties if member.required)
        return {name: min(early.get(name, place), place) for place, name in enumerate(names)}


class Counted(NamedTuple):
    """A kind of item that must occur between `least` and `most` times after an array's prefix."""

    value: int
    least: int
    most: int | None


class ArrayShape(NamedTuple):
    """The prefix, which may stop early, then a tail in which each item is `items` or one of the `counted`.

    A counted kind with no maximum is a part of `items`.
    """

    prefix: tuple[int, ...] = ()
    items: int | None = None
    counted: tuple[Counted, ...] = ()
    min_items: int = 0
    max_items: int | None = None
    unique: bool = False


class Node(NamedTuple):
    """A value is any one of these alternatives. They may overlap."""

    literals: tuple[bool | None, ...] = ()
    numbers: NumberSet | None = None
    strings: StringSet | None = None
    arrays: tuple[ArrayShape, ...] = ()
    objects: tuple[ObjectShape, ...] = ()


SchemaIR = tuple[Node, ...]


def is_closed(ir: SchemaIR) -> bool:
    """Whether a model only picks scalars: numbers, literals and listed strings, under keys that are all required.

    Then the fixed spelling does no harm: where a model could mean a newline or an escape, it has no choice to make.
    """
    return all(map(_is_closed, ir))


def _is_closed(node: Node) -> bool:
    if node.arrays or len(node.objects) > 1 or (node.strings and not _is_listed(node.strings.inner)):
        return False
    return all(not shape.extras and all(member.required for member in shape.properties) for shape in node.objects)


def _is_listed(strings: Term) -> bool:
    return strings.kind is Kind.WORDS and (len(strings.data) == 1 or all(map(str.isascii, strings.data)))
