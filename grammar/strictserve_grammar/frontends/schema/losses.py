"""Tells where normalising a schema leaves something out, for a report on it."""

from typing import Any, NamedTuple

from strictserve_grammar.frontends.schema import terms as t
from strictserve_grammar.frontends.schema.abilities import Abilities
from strictserve_grammar.frontends.schema.normalise import _Table
from strictserve_grammar.frontends.schema.parse import parse
from strictserve_grammar.frontends.schema.prune import satisfiable


class Losses(NamedTuple):
    """Pointers to where valid values are left out, and to subschemas that no value satisfies."""

    narrowed: list[str]
    impossible: list[str]


def losses(schema: Any) -> Losses:
    """For a schema that compiles."""
    table = _Table(parse(schema, Abilities(lambda _: True, lambda _: True)), open_objects=False)
    meanings, live = table._meanings, satisfiable(table.nodes)
    violated = [term for term, holds in meanings._known if not holds and _loses_by_negation(term)]
    alone = [terms[0] for index, terms in enumerate(table._terms) if index not in live and len(terms) == 1]
    # A negation is the compiler's own question, and `false` is meant.
    stated = [term for term in alone if term.pointer and not isinstance(term, t.Not)]
    return Losses(
        [term.error("", "").pointer for term in meanings.narrowed + violated],
        [] if meanings.narrowed else [term.pointer for term in stated],
    )


def _loses_by_negation(term: t.Term) -> bool:
    if isinstance(term, t.Members):
        return bool(term.patterns) or term.additional not in (None, t.TRUE, t.FALSE)
    if isinstance(term, t.Strings):
        return term.keyword == "format" and term.allowed.inner is not term.allowed.outer
    return isinstance(term, t.PropertyNames)
