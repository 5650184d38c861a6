"""Regular expressions and lists of choices."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from strictserve_grammar.base.errors import TextError
from strictserve_grammar.frontends.rules.builder import Builder
from strictserve_grammar.ir.scalars import ScalarError, terms
from strictserve_grammar.ir.scalars.derivatives import is_empty
from strictserve_grammar.ir.scalars.patterns import whole_term
from strictserve_grammar.ir.scalars.terms import Kind, Term
from strictserve_grammar.ir.symbols import Symbols

_LONG_LITERAL = 16


def read_regex(pattern: Any) -> Symbols:
    if not isinstance(pattern, str):
        raise TextError("A regex must be a string")
    try:
        term = whole_term(pattern, is_exact=True)
        if is_empty(term):
            raise TextError("The regex matches nothing", hint="Check its anchors, lookarounds and classes.")
    except ScalarError as error:
        cause = error.cause[0].upper() + error.cause[1:]
        raise TextError.at(pattern, error.position, cause) from None
    return tuple(_with_long_literals(term)) if term.kind is Kind.CONCAT else (term,)


def _with_long_literals(term: Term) -> Iterator[Term]:
    """Stepping through one long term would take time in the square of its length."""
    before: list[Term] = []
    for is_literal, group in groupby(
        term.parts, lambda part: part.kind is Kind.CHARS and part.data[0][0] == part.data[-1][1]
    ):
        run = list(group)
        if is_literal and len(run) >= _LONG_LITERAL:
            yield from (terms.concat(*before), terms.literal("".join(chr(part.data[0][0]) for part in run)))
            before = []
        else:
            before += run
    yield terms.concat(*before)


def read_choice(builder: Builder, values: Any) -> Symbols:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise TextError("The choices must be a list of strings")
    if not values:
        raise TextError("The list of choices is empty, so it matches nothing", hint="Give at least one.")
    builder.check_writable("".join(values))
    return (terms.words(values),)
