"""Regular expressions and lists of choices."""

from typing import Any

from strictserve_grammar.errors import TextError
from strictserve_grammar.scalars import ScalarError, terms
from strictserve_grammar.scalars.derivatives import is_empty
from strictserve_grammar.scalars.patterns import whole_term

from .builder import Builder
from .symbols import Symbols


def read_regex(pattern: Any) -> Symbols:
    if not isinstance(pattern, str):
        raise TextError("A regex must be a string")
    try:
        term = whole_term(pattern)
        if is_empty(term):
            raise TextError("The regex matches nothing", way_out="Check its anchors, lookarounds and classes.")
    except ScalarError as error:
        cause = error.cause[0].upper() + error.cause[1:]
        raise TextError.at(pattern, error.position, cause) from None
    return (term,)


def read_choice(builder: Builder, values: Any) -> Symbols:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise TextError("The choices must be a list of strings")
    if not values:
        raise TextError("The list of choices is empty, so it matches nothing", way_out="Give at least one.")
    builder.check_writable("".join(values))
    return (terms.words(values),)
