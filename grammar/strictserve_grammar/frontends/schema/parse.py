"""Checks a schema and turns it into terms. Only what the root can reach is read."""

from collections.abc import Iterator
from typing import Any

from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.frontends.schema import limits
from strictserve_grammar.frontends.schema import terms as t
from strictserve_grammar.frontends.schema.keywords import EXPECTATIONS, version_lacks
from strictserve_grammar.frontends.schema.readers import READERS, Abilities, Site
from strictserve_grammar.frontends.schema.references import Location, References
from strictserve_grammar.frontends.schema.verbatim import require_verbatim_strings

_REFERENCES = {"$ref": None, "$dynamicRef": "$dynamicAnchor", "$recursiveRef": "$recursiveAnchor"}


def parse(schema: Any, abilities: Abilities) -> t.Term:
    return _Parser(schema, abilities).run()


class _Parser:
    def __init__(self, schema: Any, abilities: Abilities) -> None:
        self._references = References(schema)
        self._abilities = abilities
        self._parsed: dict[str, t.Term] = {}
        self._refs: list[tuple[t.Ref, Location]] = []
        self._doubtful: list[t.Doubtful] = []
        self._tracks_evaluation = False
        self._has_verbatim = False
        self._depth = 0

    def run(self) -> t.Term:
        root = self._term(self._references.root)
        for ref, target in self._refs:  # Grows as it is read.
            ref.target = self._term(target)
        cleared: set[t.Term] = set()
        for ref, _ in self._refs:
            _refuse_loop(ref, [], cleared)
        if self._has_verbatim:
            require_verbatim_strings(self._parsed.values())
        if self._tracks_evaluation:
            for doubtful in self._doubtful:  # A validator that skips the keyword evaluates nothing by it.
                doubtful.part = doubtful.part.negation.negation
        return root

    def _term(self, location: Location) -> t.Term:
        schema, pointer, _ = location
        if isinstance(schema, bool):
            return t.TRUE if schema else t.FALSE
        if not isinstance(schema, dict):
            raise ConstraintError("A schema must be an object, true or false", pointer, hint="Correct the schema.")
        if pointer not in self._parsed:
            if self._depth >= limits.DEPTH:
                cause = f"The schema is nested more than {limits.DEPTH} levels deep"
                raise ConstraintError(cause, pointer, hint="Flatten it.")
            if len(self._parsed) >= limits.SUBSCHEMAS:
                cause = f"The schema has more than {limits.SUBSCHEMAS:,} subschemas"
                raise ConstraintError(cause, pointer, hint="Share repeated parts with $ref, or split the request.")
            self._depth += 1
            self._parsed[pointer] = self._read(Site(location, self._term, self._abilities))
            self._depth -= 1
        return self._parsed[pointer]

    def _read(self, site: Site) -> t.Term:
        schema, pointer, resource = site.location
        keywords = [keyword for keyword in schema if keyword in EXPECTATIONS]
        if "$ref" in schema and resource.version is not None and resource.version <= 7:
            # These versions ignore their own keywords beside a reference.
            keywords = [keyword for keyword in keywords if keyword in ("$ref", "x-verbatim")]
        for keyword in keywords:
            if not EXPECTATIONS[keyword].holds(schema[keyword]):
                cause = f"'{keyword}' must be {EXPECTATIONS[keyword].description}, not {schema[keyword]!r:.60}"
                raise site.error(keyword, cause, "Correct the schema.")

        self._has_verbatim |= "x-verbatim" in keywords
        parts = list(self._parts(site, keywords))
        term = parts[0] if len(parts) == 1 else t.AllOf(tuple(parts), pointer=pointer) if parts else t.TRUE
        unevaluated = [keyword for keyword in keywords if keyword.startswith("unevaluated")]
        if not unevaluated:
            return term
        self._tracks_evaluation = True
        properties, items = site.optional("unevaluatedProperties"), site.optional("unevaluatedItems")
        return t.Unevaluated(term, properties, items, pointer=pointer, keyword=unevaluated[0])

    def _parts(self, site: Site, keywords: list[str]) -> Iterator[t.Term]:
        _, pointer, resource = site.location
        used = set()
        for keyword in keywords:
            if keyword in _REFERENCES:
                term: t.Term | None = self._ref(site, keyword)
            elif keyword in READERS and READERS[keyword] not in used:
                used.add(READERS[keyword])
                term = site.read(keyword)
            else:
                continue
            if term is None:
                continue
            term.pointer, term.keyword = pointer, keyword
            if version_lacks(resource.version, keyword):
                term = t.Doubtful(term, pointer=pointer, keyword=keyword)
                self._doubtful.append(term)
            yield term

    def _ref(self, site: Site, keyword: str) -> t.Ref:
        reference, origin, anchor_keyword = site.schema[keyword], site.location.resource, _REFERENCES[keyword]
        try:
            if anchor_keyword:
                target = self._references.resolve_dynamic(reference, origin, anchor_keyword)
            else:
                target = self._references.resolve(reference, origin)
        except LookupError as error:
            hint = "Put the target under $defs and refer to it as #/$defs/NAME."
            raise site.error(keyword, f"The reference {reference!r:.200} {error}", hint) from None
        ref = t.Ref(t.FALSE)
        self._refs.append((ref, target))
        return ref


def _refuse_loop(term: t.Term, path: list[t.Term], cleared: set[t.Term]) -> None:
    """A reference that leads back to itself without entering an array or object has no meaning."""
    if term in cleared:
        return
    if term in path:
        ref = next(step for step in reversed(path) if isinstance(step, t.Ref))
        raise ref.error("The reference leads back to itself without describing a value", "Break the cycle.")
    path.append(term)
    for part in _applied_in_place(term):
        _refuse_loop(part, path, cleared)
    cleared.add(path.pop())


def _applied_in_place(term: t.Term) -> t.Terms:
    match term:
        case t.Ref():
            return (term.target,)
        case t.AllOf() | t.AnyOf() | t.OneOf():
            return term.parts
        case t.Not() | t.Doubtful() | t.Unevaluated():
            return (term.part,)
        case t.If():
            return term.condition, term.then, term.otherwise
    return ()
