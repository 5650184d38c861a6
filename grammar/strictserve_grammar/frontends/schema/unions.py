"""Lets a key that the branches of a union share come before its turn.

Required keys keep the schema's order. But where the branches list them in different orders, the first key would choose
the branch: a model that opens `{"op": "archive", ...}` would be given the only branch that lists `op` first.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from strictserve_grammar.ir.scalars.terms import Kind
from strictserve_grammar.ir.schema import Node, ObjectShape, SchemaIR

# The grammar keeps a bit for each key that has no fixed place, beside a counter for the others.
_MAX_KEYS = 56


class _Branch:
    def __init__(self, shape: ObjectShape, ir: SchemaIR) -> None:
        self.order = [member.name for member in shape.properties if member.required]
        self.values = {member.name: ir[member.value] for member in shape.properties}
        self.early: dict[str, int] = {}

    def allow_early(self, names: set[str], place: int) -> None:
        """Each of these keys may come as soon as the first `place` required ones have."""
        for name in names.intersection(self.order[place + 1 :]):
            self.early.setdefault(name, place)


def with_early_keys(shapes: tuple[ObjectShape, ...], ir: SchemaIR) -> tuple[ObjectShape, ...]:
    """The shapes of one node, with `early` set where their orders would otherwise choose among them."""
    branches = [_Branch(shape, ir) for shape in shapes]
    optional = {member.name for shape in shapes for member in shape.properties if not member.required}
    tags = _tags(branches)
    # A union that opens with its tag already, as most do, is decided by the tag's value. Its order can stay.
    opens_with_tag = any(all(branch.order[:1] == [tag] for branch in branches) for tag in tags)
    for branch in branches:
        branch.allow_early(optional if opens_with_tag else optional | tags, 0)
    _free_where_orders_part(branches)
    return tuple(
        shape._replace(early=tuple(sorted(branch.early.items())), optional_anywhere=True)
        if branch.early and _has_free_order(shape)
        else shape
        for shape, branch in zip(shapes, branches, strict=True)
    )


def _free_where_orders_part(all_branches: list[_Branch]) -> None:
    """Follows the branches for as long as their keys are the same, and no value has told them apart."""
    pending = [(all_branches, 0)]
    while pending:
        branches, place = pending.pop()
        by_next_key: defaultdict[str | None, list[_Branch]] = defaultdict(list)
        for branch in branches:
            by_next_key[branch.order[place] if place < len(branch.order) else None].append(branch)
        if len(by_next_key) > 1:
            listed = Counter(name for branch in branches for name in branch.values)
            for group in by_next_key.values():
                own = Counter(name for branch in group for name in branch.values)
                shared = {name for name, count in own.items() if listed[name] > count}
                for branch in group:
                    branch.allow_early(shared, place)
        for name, group in by_next_key.items():
            if name is not None:
                pending += [(part, place + 1) for part in _split_by_value(group, name) if len(part) > 1]


def _tags(branches: list[_Branch]) -> set[str]:
    """The keys whose listed values tell some branches apart."""
    listing = defaultdict(list)
    for branch in branches:
        for name in branch.values:
            listing[name].append(branch)
    return {name for name, group in listing.items() if len(_split_by_value(group, name)) > 1}


def _split_by_value(branches: list[_Branch], name: str) -> Sequence[list[_Branch]]:
    """The branches that remain after each value of the key. One group, unless the values are listed and disjoint."""
    groups: defaultdict[frozenset[str], list[_Branch]] = defaultdict(list)
    for branch in branches:
        if len(branches) == 1 or not (values := frozenset(_listed_values(branch.values[name]))):
            return [branches]
        groups[values].append(branch)
    are_disjoint = sum(map(len, groups)) == len(frozenset().union(*groups))
    return list(groups.values()) if are_disjoint else [branches]


def _listed_values(node: Node) -> Iterator[str]:
    """Nothing, unless all of the node's values are listed scalars."""
    numbers, strings = node.numbers, node.strings
    is_open = node.arrays or node.objects or (numbers and numbers.spans)
    if not is_open and (not strings or strings.inner.kind is Kind.WORDS):
        texts = strings.inner.data if strings else ()
        yield from map(repr, (*node.literals, *(numbers.listed if numbers else ()), *texts))


def _has_free_order(shape: ObjectShape) -> bool:
    """Whether the grammar can follow the shape's keys out of order. A map's required keys must stay first."""
    required = sum(member.required for member in shape.properties)
    is_counted = shape.min_properties > required or shape.max_properties is not None or shape.needs_extra
    is_map = bool(shape.extras) and not shape.optional_anywhere
    return not (is_counted or is_map or shape.any_order) and len(shape.properties) <= _MAX_KEYS
