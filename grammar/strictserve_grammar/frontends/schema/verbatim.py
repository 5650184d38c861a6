"""Refuses `x-verbatim` where it would do nothing. Only strings are held to a source."""

from collections.abc import Iterable
from functools import cache

from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.frontends.schema import terms as t

_KEYWORD = "x-verbatim"
_AS_TEXT = "Make it a string and convert that yourself, or remove the keyword."
_HINTS = {
    "number": _AS_TEXT,
    "array": "Put the keyword on the strings under `items`.",
    "object": "Put the keyword on the strings under `properties`.",
    "boolean": "Remove the keyword.",
}


def require_verbatim_strings(subschemas: Iterable[t.Term]) -> None:
    """The subschemas' references must be resolved, and hold no loop."""

    @cache
    def keyword_of(term: t.Term) -> t.Term | None:
        if isinstance(term, t.Strings) and term.keyword == _KEYWORD:
            return term
        return next(filter(None, map(keyword_of, _always_applied(term))), None)

    @cache
    def stated_types(term: t.Term) -> frozenset[str] | None:
        """None if the term says nothing about the value's type."""
        match term:
            case t.Types():
                return frozenset("number" if name == "integer" else name for name in term.names)
            case t.Scalars():
                has_boolean = any(each is not None for each in term.literals)
                present = {"number": term.numbers, "string": term.strings, "boolean": has_boolean}
                return frozenset(name for name, values in present.items() if values)
            case t.AnyOf() | t.OneOf():
                branches = [stated_types(part) for part in term.parts]
                return None if None in branches else frozenset().union(*filter(None, branches))
        stated = [types for part in _always_applied(term) if (types := stated_types(part)) is not None]
        return frozenset.intersection(*stated) if stated else None

    for subschema in subschemas:
        if (keyword := keyword_of(subschema)) and (types := stated_types(subschema)):
            # Beside a string, false is a way to say that the source has none, as null is.
            unchecked = types - {"boolean"} if "string" in types else types
            for name in (name for name in _HINTS if name in unchecked):
                cause = f"'{_KEYWORD}' can be enforced only for strings, but this value may be of type {name}"
                raise ConstraintError(cause, f"{keyword.pointer}/{_KEYWORD}", _KEYWORD, _HINTS[name])


def _always_applied(term: t.Term) -> t.Terms:
    match term:
        case t.Ref():
            return (term.target,)
        case t.AllOf():
            return term.parts
        case t.Doubtful() | t.Unevaluated():
            return (term.part,)
    return ()
