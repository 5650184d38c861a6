"""Builds the schema IR: one node for each distinct set of terms that applies at some place in a document."""

from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.frontends.schema import terms as t
from strictserve_grammar.frontends.schema.alternatives import ANY_NUMBER, ANY_STRING
from strictserve_grammar.frontends.schema.meaning import Meanings
from strictserve_grammar.frontends.schema.prune import prune, satisfiable
from strictserve_grammar.frontends.schema.shapes import ObjectOptions, ObjectShapes, array_shapes
from strictserve_grammar.frontends.schema.unions import with_early_keys
from strictserve_grammar.ir.scalars import ScalarError
from strictserve_grammar.ir.schema import ROOT, Node, SchemaIR


def normalise(root: t.Term, objects: ObjectOptions, version: int | None) -> SchemaIR:
    """`version` is that of JSON Schema which the root declares."""
    ir = _pruned(root, objects)
    return tuple(_in_any_spelling(node, ir, version) for node in ir) if objects.any_spelling else ir


def _in_any_spelling(node: Node, ir: SchemaIR, version: int | None) -> Node:
    if node.numbers and node.numbers.spans:
        # Draft 4 holds that 5e6 is no integer.
        node = node._replace(numbers=node.numbers.with_any_exponent(in_integers=version != 4))
    return node._replace(objects=with_early_keys(node.objects, ir)) if len(node.objects) > 1 else node


def _pruned(root: t.Term, objects: ObjectOptions) -> SchemaIR:
    table = NodeTable(root, objects)
    live = satisfiable(table.nodes)
    if ROOT in live:
        return prune(table.nodes, live)
    if objects.open_objects:
        raise table.explain(live)
    return _pruned(root, objects._replace(open_objects=True))  # The schema may require keys that it does not list.


class NodeTable:
    def __init__(self, root: t.Term, objects: ObjectOptions) -> None:
        self.meanings = Meanings()
        self._object_shapes = ObjectShapes(self.meanings, self._node_for, objects)
        self._indexes: dict[t.Terms | frozenset[str], int] = {}
        self.terms: list[t.Terms] = []
        self._node_for((root,))
        self.nodes = [self._build(terms) for terms in self.terms]  # The list grows as it is read.

    def explain(self, live: set[int]) -> ConstraintError:
        """Blames the deepest required value that cannot exist."""
        if self.meanings.narrowed:
            term = self.meanings.narrowed[0]
            cause = (
                "No document was found: either there is none, or it needs a part of this that cannot be enforced here"
            )
            return term.error(cause, "State the allowed values directly, without not, if, oneOf or a second contains.")
        path = [ROOT]
        while (child := self._dead_child(self.nodes[path[-1]], live)) is not None and self.terms[child] != (t.FALSE,):
            if child in path:
                cause = "No finite document satisfies the schema, because this value must contain itself"
                return _culprit(self.terms[path[-1]]).error(cause, "Make a property optional, or allow null.")
            path.append(child)
        parts = [part for term in self.terms[path[-1]] for part in _flatten(term)]
        stop = next((end for end in range(1, len(parts)) if not any(self._build(tuple(parts[:end])))), len(parts))
        cause = "No document satisfies the schema"
        return _culprit(tuple(parts[:stop])).error(cause, "Remove or loosen the keywords that contradict each other.")

    def _dead_child(self, node: Node, live: set[int]) -> int | None:
        needed = [member.value for shape in node.objects for member in shape.properties if member.required]
        for array in node.arrays:
            needed += (*array.prefix, array.items or ROOT)[: array.min_items]
        return next((child for child in needed if child not in live), None)

    def _node_for(self, terms: t.Terms) -> int:
        if len(terms) != 1 or isinstance(terms[0], t.Ref) or terms[0] is t.TRUE:
            terms = tuple(dict.fromkeys([target for target in map(_follow, terms) if target is not t.TRUE]))
            terms = (t.FALSE,) if t.FALSE in terms else terms
        # Most values have nothing but a type, and can share a node.
        key = terms[0].names if len(terms) == 1 and isinstance(terms[0], t.Types) else terms
        index = self._indexes.setdefault(key, len(self.terms))
        if index == len(self.terms):
            self.terms.append(terms)
        return index

    def _build(self, terms: t.Terms) -> Node:
        literals, numbers, strings, arrays, objects = self.meanings.of_all(terms)
        try:
            node = Node(
                literals,
                numbers if numbers is ANY_NUMBER or (numbers and not numbers.is_empty()) else None,
                strings if strings is ANY_STRING or (strings and not strings.is_empty()) else None,
                tuple(shape for rule in arrays for shape in array_shapes(rule, self._node_for, self.meanings))
                if arrays
                else (),
                self._object_shapes.of(objects) if objects else (),
            )
        except ScalarError as error:
            raise _culprit(terms).error(f"This value cannot be enforced: {error}", "Simplify its keywords.") from None
        if not self.meanings.spend(5 + sum(len(shape.properties) for shape in node.objects)):
            cause = "The schema is too complex to enforce: its combinators multiply into too many cases"
            raise _culprit(terms).error(cause, "Use fewer alternatives, or tell them apart by a required constant.")
        return node


def _follow(term: t.Term) -> t.Term:
    while isinstance(term, t.Ref):
        term = term.target
    return term


def _flatten(term: t.Term) -> t.Terms:
    return term.parts if isinstance(term, t.AllOf) else (term,)


def _culprit(terms: t.Terms) -> t.Term:
    return terms[-1] if terms else t.TRUE
