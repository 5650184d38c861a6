"""A schema as a formula. Terms compare by identity, and a `Ref` is the only way back to an earlier one.

A term about one type holds for the values of every other type, as in the specification.
"""

from dataclasses import dataclass, field
from functools import cached_property

from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.ir.scalars import NumberSet, StringSet


@dataclass(eq=False)
class Term:
    """`pointer` is the schema that the term came from."""

    pointer: str = field(default="", kw_only=True)
    keyword: str | None = field(default=None, kw_only=True)

    @cached_property
    def negation(self) -> "Term":
        return Not(self, pointer=self.pointer, keyword=self.keyword)

    def error(self, cause: str, hint: str) -> ConstraintError:
        pointer = f"{self.pointer}/{self.keyword}" if self.keyword else self.pointer
        return ConstraintError(cause, pointer, self.keyword, hint)


Terms = tuple[Term, ...]


class Combinator(Term):
    """Applies other terms to the same value."""


@dataclass(eq=False)
class AllOf(Combinator):
    parts: Terms


@dataclass(eq=False)
class AnyOf(Combinator):
    parts: Terms


@dataclass(eq=False)
class OneOf(Combinator):
    parts: Terms


@dataclass(eq=False)
class Not(Combinator):
    part: Term


@dataclass(eq=False)
class If(Combinator):
    condition: Term
    then: Term
    otherwise: Term


@dataclass(eq=False)
class Ref(Combinator):
    target: Term


@dataclass(eq=False)
class Doubtful(Combinator):
    """A keyword from another version of JSON Schema. Validators may skip it, so it is enforced but never violated."""

    part: Term


@dataclass(eq=False)
class Types(Term):
    names: frozenset[str]


@dataclass(eq=False)
class Scalars(Term):
    """One of these values, and nothing of another type."""

    literals: tuple[bool | None, ...]
    numbers: NumberSet | None
    strings: StringSet | None


@dataclass(eq=False)
class Numbers(Term):
    allowed: NumberSet


@dataclass(eq=False)
class Strings(Term):
    allowed: StringSet


@dataclass(eq=False)
class Members(Term):
    """`properties` and `additional` are None where the schema does not mention them."""

    properties: dict[str, Term] | None
    patterns: tuple[tuple[StringSet, Term], ...] = ()
    additional: Term | None = None

    def terms_for(self, name: str, certain: bool = False) -> Terms:
        """Regex dialects may disagree about a name. This gives the terms that may apply, or that are `certain` to."""
        own = (self.properties[name],) if self.properties and name in self.properties else ()
        fallback = () if own or self.additional is None else (self.additional,)
        if not self.patterns:
            return own + fallback
        sure = tuple(term for keys, term in self.patterns if name in keys)
        possible = tuple(term for keys, term in self.patterns if name not in ~keys)
        if certain:
            return own + sure + (() if possible else fallback)
        return own + possible + (() if sure else fallback)

    @cached_property
    def other_keys(self) -> StringSet:
        """The keys that `additional` is about."""
        keys = ~StringSet.of_values(self.properties or ())
        for matched, _ in self.patterns:
            keys &= ~matched
        return keys


@dataclass(eq=False)
class Required(Term):
    names: tuple[str, ...]


@dataclass(eq=False)
class PropertyNames(Term):
    names: Term


@dataclass(eq=False)
class PropertyCount(Term):
    least: int
    most: int | None


@dataclass(eq=False)
class Items(Term):
    prefix: Terms
    rest: Term | None


@dataclass(eq=False)
class ItemCount(Term):
    least: int
    most: int | None


@dataclass(eq=False)
class Contains(Term):
    item: Term
    least: int
    most: int | None


@dataclass(eq=False)
class UniqueItems(Term):
    pass


@dataclass(eq=False)
class Unevaluated(Combinator):
    """`part`, with a term for the properties and one for the items that it leaves unevaluated."""

    part: Term
    properties: Term | None
    items: Term | None


TRUE = AllOf(())
FALSE = AnyOf(())
