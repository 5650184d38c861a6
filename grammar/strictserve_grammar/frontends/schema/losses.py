"""Tells where normalising a schema leaves something out, for a report on it."""

from typing import Any, NamedTuple

from strictserve_grammar.frontends.schema import terms as t
from strictserve_grammar.frontends.schema.normalise import NodeTable
from strictserve_grammar.frontends.schema.parse import parse
from strictserve_grammar.frontends.schema.prune import satisfiable
from strictserve_grammar.frontends.schema.readers import Abilities
from strictserve_grammar.frontends.schema.shapes import ObjectOptions
from strictserve_grammar.ir.scalars import ScalarError, syntax
from strictserve_grammar.ir.scalars.classes import Readings
from strictserve_grammar.ir.scalars.digits import multiples
from strictserve_grammar.ir.scalars.numerals import exact

_DIGITS = 20
_MAX_UNROLLED = 8


class Losses(NamedTuple):
    """Pointers to where valid values are left out, and to subschemas that no value satisfies."""

    narrowed: list[str]
    impossible: list[str]


def losses(schema: Any) -> Losses:
    """For a schema that compiles, as the server compiles it."""
    table = NodeTable(parse(schema, Abilities(lambda _: True, lambda _: True)), ObjectOptions(any_spelling=True))
    meanings, live = table.meanings, satisfiable(table.nodes)
    violated = list(filter(_loses_by_negation, meanings.negated))
    alone = [terms[0] for index, terms in enumerate(table.terms) if index not in live and len(terms) == 1]
    # A negation is the compiler's own question, and `false` is meant.
    stated = [term for term in alone if term.pointer and not isinstance(term, t.Not)]
    return Losses(
        [term.error("", "").pointer for term in meanings.narrowed + violated],
        [] if meanings.narrowed else [term.pointer for term in stated],
    )


def narrows_multiples(step: Any) -> bool:
    """Whether only some of the multiples of this `multipleOf` are written."""
    return isinstance(step, int | float) and step > 0 and multiples(exact(step), _DIGITS) is None


def narrows_pattern(pattern: Any) -> bool:
    """Whether some text that matches the pattern is never written."""

    def narrows(node: syntax.Node, repeated: bool) -> bool:
        match node:
            case Readings():
                return node.bound(inner=True) != node.ecma
            case syntax.Sequence(parts) | syntax.Choice(parts):
                return any(narrows(part, repeated) for part in parts)
            case syntax.Repeat(body, _, high):
                return narrows(body, repeated or high > _MAX_UNROLLED)
            case syntax.Look(body):
                return repeated or narrows(body, repeated)
        return node.symbol in "bB"

    try:
        return isinstance(pattern, str) and narrows(syntax.parse(pattern), False)
    except ScalarError:
        return False  # It stands where the compiler does not read it.


def _loses_by_negation(term: t.Term) -> bool:
    if isinstance(term, t.Members):
        return bool(term.patterns) or term.additional not in (None, t.TRUE, t.FALSE)
    if isinstance(term, t.Strings):
        return term.keyword == "format" and term.allowed.inner is not term.allowed.outer
    return isinstance(term, t.PropertyNames)
