"""A bound on the bytes that finishing can take after any one token. While more are left, a budget forbids nothing."""

import math
from collections.abc import Iterator
from threading import Lock

from strictserve_grammar.ir.scalars.cursor import longest_ending, longest_fresh_ending
from strictserve_grammar.ir.scalars.terms import Term
from strictserve_grammar.ir.schema import ROOT
from strictserve_grammar.matchers.json.containers import ArrayRules, Nodes, ObjectRules
from strictserve_grammar.matchers.json.enumerator import ValueEnumerator

_PUNCTUATION = len(', "": ')
_LONGEST_LITERAL = len("false")
# With so many more digits, a number has more endings than any array has items.
_FRESH_DIGITS = 20


class CompletionBound:
    """Adds up, for each depth, the most that a value at that depth may still need outside its open member."""

    def __init__(self, nodes: Nodes, enumerator: ValueEnumerator) -> None:
        self._nodes, self._enumerator = nodes, enumerator
        self._lock = Lock()
        self._totals: list[float] = []
        self._next_nodes = {ROOT}
        self._shares: dict[int, float] = {}

    def down_to(self, depth: int) -> float:
        if depth >= len(self._totals):
            with self._lock:
                while depth >= len(self._totals):
                    self._descend()
        return self._totals[depth]

    def _descend(self) -> None:
        nodes = self._next_nodes
        for node in nodes - self._shares.keys():
            self._shares[node] = max(self._needs(node), default=0)
        self._totals.append(sum(self._totals[-1:]) + max((self._shares[node] for node in nodes), default=0))
        self._next_nodes = {child for node in nodes for child in self._children(node)}

    def _children(self, node: int) -> Iterator[int]:
        for array in self._nodes[node].arrays:
            yield from array.rules.item_nodes
        for shape in self._nodes.ir[node].objects:
            yield from (member.value for member in shape.properties)
            yield from (extra.value for extra in shape.extras)

    def _needs(self, node: int) -> Iterator[float]:
        opening = self._nodes[node]
        yield from (longest_ending(opening.string.term) + 1, _number_ending(opening.number.term), _LONGEST_LITERAL)
        if opening.source:
            yield opening.source.parts.longest_ending + 1
        yield from (self._array(container.rules) for container in opening.arrays)
        yield from (self._object(container.rules) for container in opening.objects)

    def _size(self, node: int) -> float:
        value = self._enumerator.smallest(node)
        return len(value.text) if value else math.inf

    def _fresh_size(self, node: int) -> float:
        opening = self._nodes[node]
        if opening.arrays or opening.objects:
            return math.inf
        part = opening.source.parts.longest if opening.source else 0
        bare = min(opening.bare.term.longest, longest_ending(opening.bare.term) + _FRESH_DIGITS)
        return max(longest_fresh_ending(opening.string.term) + 2, part + 2, bare)

    def _array(self, rules: ArrayRules) -> float:
        shape = rules.shape
        item = max(map(self._fresh_size if shape.unique else self._size, rules.item_nodes), default=0)
        owed = sum(kind.least for kind in shape.counted)
        return 1 + (1 + max(shape.min_items, len(shape.prefix) + owed if owed else 0)) * (item + 2)

    def _object(self, rules: ObjectRules) -> float:
        shape = rules.shape
        sizes = [
            len(key) + self._size(member.value) + 4 for key, member in zip(rules.keys, shape.properties, strict=True)
        ]
        required = [size for size, member in zip(sizes, shape.properties, strict=True) if member.required]
        others = [size for size, member in zip(sizes, shape.properties, strict=True) if not member.required]
        others += [longest_fresh_ending(keys.term) + self._size(node) + _PUNCTUATION for keys, node in rules.extras]
        padding = 1 + shape.needs_extra + max(shape.min_properties - len(required), 0)
        return 1 + sum(required) + padding * max(others, default=0)


def _number_ending(term: Term) -> float:
    """An integer may have hundreds of digits, but it can end long before that."""
    return min(term.longest, longest_ending(term))
