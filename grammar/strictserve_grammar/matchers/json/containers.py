"""Where an open object or array stands in its shape, and which member may come next."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from strictserve_grammar.backends.lark import may_repeat_keys
from strictserve_grammar.base.seen import Seen
from strictserve_grammar.ir.scalars.cursor import Cursor, holds_all_long_strings, is_extendable
from strictserve_grammar.ir.scalars.lowering import escape_json
from strictserve_grammar.ir.scalars.terms import NOTHING, Kind, alternatives, both, either, negate, words
from strictserve_grammar.ir.schema import ArrayShape, ObjectShape, SchemaIR
from strictserve_grammar.matchers.json.sources import SourceCursor, SourceIndex

LITERALS = {None: "null", True: "true", False: "false"}


class ObjectRules:
    """An object shape, indexed by the JSON text of its keys."""

    unique = False

    def __init__(self, node: int, shape: ObjectShape) -> None:
        self.node, self.shape = node, shape
        self.keys = [f'"{escape_json(member.name)}"'.encode() for member in shape.properties]
        self.indexes = {key: index for index, key in enumerate(self.keys)}
        self.sorted_keys: Seen = tuple(sorted(self.keys))
        self.every = (1 << len(self.keys)) - 1
        self.required = sum(member.required << index for index, member in enumerate(shape.properties))
        self.extras = [(Cursor(extra.keys.inner), extra.value) for extra in shape.extras]
        self.keys_extend = all(is_extendable(keys.term) for keys, _ in self.extras) and not may_repeat_keys(shape)
        """Whatever the grammar allows as the start of a key also starts one that is new."""
        self.takes_any_key = shape.max_properties is None and any(
            holds_all_long_strings(keys.term) for keys, _ in self.extras
        )

    @cached_property
    def awaited(self) -> dict[int, int]:
        """For each required key that may come early, by its index: a bit for each key that must come before it."""
        indexes = [index for index, member in enumerate(self.shape.properties) if member.required]
        waits = zip(indexes, self.shape.waits().values(), strict=True)
        return {index: (1 << indexes[wait]) - 1 for index, wait in waits if indexes[wait] != index}

    @cached_property
    def key_patterns(self) -> list[tuple[Cursor, Seen]]:
        """Each extra's keys as a pattern, which many objects share, and the names that are taken out of it."""
        patterns = []
        for keys, _ in self.extras:
            parts = keys.term.parts if keys.term.kind is Kind.BOTH else (keys.term,)
            excluded = [term for part in parts if part.kind is Kind.NOT for term in alternatives(part.parts[0])]
            names = [name for term in excluded if term.kind is Kind.WORDS for name in term.data]
            others = negate(either(*(term for term in excluded if term.kind is not Kind.WORDS)))
            pattern = both(*(part for part in parts if part.kind is not Kind.NOT), others)
            patterns.append((Cursor(pattern), tuple(sorted(f'"{escape_json(name)}"'.encode() for name in names))))
        return patterns


class ObjectState(NamedTuple):
    rules: ObjectRules
    passed: int = 0
    """A bit for each property that can no longer be written."""
    size: int = 0
    has_extra: bool = False

    @property
    def missing(self) -> int:
        return self.rules.required & ~self.passed

    @property
    def can_close(self) -> bool:
        shape = self.rules.shape
        return not self.missing and self.size >= shape.min_properties and self.has_extra >= shape.needs_extra

    @property
    def takes_extras(self) -> bool:
        shape = self.rules.shape
        return shape.any_order or shape.optional_anywhere or not self.missing

    def take(self, key: bytes) -> "tuple[int, ObjectState] | None":
        """The node of the key's value, and the container's state after it."""
        rules, shape = self.rules, self.rules.shape
        is_ordered = not (shape.any_order or shape.optional_anywhere)
        if (index := rules.indexes.get(key)) is not None:
            bit = 1 << index
            waits = is_ordered or (shape.optional_anywhere and rules.required & bit)
            before = rules.awaited.get(index, bit - 1) if shape.early and not is_ordered else bit - 1
            if self.passed & bit or (waits and self.missing & before):
                return None
            passed = 2 * bit - 1 if is_ordered else self.passed | bit
            return self._within_limit(rules.shape.properties[index].value, passed, self.has_extra)
        if self.takes_extras:
            for keys, value in rules.extras:
                if (end := keys.advance(key[1:-1])) and end.can_end:
                    return self._within_limit(value, rules.every if is_ordered else self.passed, True)
        return None

    def _within_limit(self, value: int, passed: int, has_extra: bool) -> "tuple[int, ObjectState] | None":
        shape, after = self.rules.shape, ObjectState(self.rules, passed, self.size + 1, has_extra)
        if shape.max_properties is None:
            return value, after
        owed = after.missing.bit_count() + (shape.needs_extra and not has_extra)
        return (value, after) if after.size + owed <= shape.max_properties else None


class ArrayRules:
    keys_extend, takes_any_key = True, False

    def __init__(self, node: int, shape: ArrayShape) -> None:
        self.node, self.shape, self.unique = node, shape, shape.unique
        self.item_nodes = item_nodes(shape)


class ArrayState(NamedTuple):
    rules: ArrayRules
    size: int
    counts: tuple[int, ...]

    @property
    def owed(self) -> list[int]:
        """How many more items of each counted kind must come."""
        return [max(kind.least - count, 0) for kind, count in zip(self.rules.shape.counted, self.counts, strict=True)]

    @property
    def can_close(self) -> bool:
        return self.size >= self.rules.shape.min_items and not (self.counts and any(self.owed))

    def steps(self) -> "Iterator[tuple[int, ArrayState]]":
        """Each node that the next item may be, and the container's state after it."""
        rules, size, counts = self
        shape = rules.shape
        if size == shape.max_items:
            return
        if size < len(shape.prefix):
            yield shape.prefix[size], ArrayState(rules, size + 1, counts)
            return
        if shape.items is not None:
            yield shape.items, ArrayState(rules, size + 1, counts)
        for index, (kind, count) in enumerate(zip(shape.counted, counts, strict=True)):
            if count != kind.most:
                after = min(count + 1, kind.least) if kind.most is None else count + 1
                yield kind.value, ArrayState(rules, size + 1, (*counts[:index], after, *counts[index + 1 :]))


ContainerState = ObjectState | ArrayState


def item_nodes(shape: ArrayShape) -> list[int]:
    tail = [] if shape.items is None else [shape.items]
    return [*shape.prefix, *tail, *(kind.value for kind in shape.counted)]


class Openings:
    """The ways in which a value of one node may begin. Each is worked out when it is first needed."""

    def __init__(self, ir: SchemaIR, index: int, sources: SourceIndex | None) -> None:
        self.index, self.node = index, ir[index]
        strings = self.node.strings
        self._sources = sources if strings and strings.unsourced is not None else None
        self.is_sourced = self._sources is not None

    @cached_property
    def string(self) -> Cursor:
        """For the strings that need no source."""
        strings = self.node.strings
        return Cursor(NOTHING if not strings else strings.free if self.is_sourced else strings.inner)

    @cached_property
    def source(self) -> SourceCursor | None:
        return self._sources.cursor(self.node.strings.inner) if self._sources and self.node.strings else None

    @cached_property
    def strings(self) -> list[Cursor | SourceCursor]:
        """Those of the two that have a member."""
        return [cursor for cursor in (self.string.term is not NOTHING and self.string, self.source) if cursor]

    @cached_property
    def number(self) -> Cursor:
        return Cursor(self.node.numbers.term if self.node.numbers else NOTHING)

    @cached_property
    def bare(self) -> Cursor:
        """A number or a literal."""
        return Cursor(either(self.number.term, words(LITERALS[literal] for literal in self.node.literals)))

    @cached_property
    def objects(self) -> tuple[ObjectState, ...]:
        return tuple(ObjectState(ObjectRules(self.index, shape)) for shape in self.node.objects)

    @cached_property
    def arrays(self) -> tuple[ArrayState, ...]:
        shapes = self.node.arrays
        return tuple(ArrayState(ArrayRules(self.index, shape), 0, (0,) * len(shape.counted)) for shape in shapes)


class Nodes(dict[int, Openings]):
    """With no `sources`, a verbatim string is taken for any other. That holds for all requests, but enforces less."""

    def __init__(self, ir: SchemaIR, sources: SourceIndex | None = None) -> None:
        self.ir, self.sources = ir, sources

    def __missing__(self, index: int) -> Openings:
        return self.setdefault(index, Openings(self.ir, index, self.sources))
