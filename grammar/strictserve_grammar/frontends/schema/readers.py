"""One reader for each keyword, or group of keywords that depend on each other. Each returns a new term, or None."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.frontends.schema import limits
from strictserve_grammar.frontends.schema import terms as t
from strictserve_grammar.frontends.schema.keywords import EXPECTATIONS, version_lacks
from strictserve_grammar.frontends.schema.references import Location
from strictserve_grammar.ir.scalars import NumberSet, ScalarError, StringSet

_LARGE_COUNT = re.compile(r"\d\d}")
_BASE64 = "^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"


class Abilities(NamedTuple):
    can_write: Callable[[str], bool]
    can_follow: Callable[[StringSet], bool]


class Site:
    """A subschema whose keywords hold values of the right kind."""

    def __init__(self, location: Location, parse: Callable[[Location], t.Term], abilities: Abilities) -> None:
        self.location = location
        self.schema: dict[str, Any] = location.schema
        self._parse = parse
        self._abilities = abilities

    def read(self, keyword: str) -> t.Term | None:
        try:
            return READERS[keyword](self)
        except ScalarError as error:
            raise self.error(keyword, f"'{keyword}' cannot be enforced: {error}", "Loosen or remove it.") from None

    def term(self, keyword: str) -> t.Term:
        return self._parse(self.location.child(keyword))

    def optional(self, keyword: str) -> t.Term | None:
        return self.term(keyword) if keyword in self.schema else None

    def listed(self, keyword: str) -> t.Terms:
        parent = self.location.child(keyword)
        return tuple(self._parse(parent.child(position)) for position in range(len(parent.schema)))

    def named(self, keyword: str, names: list[str]) -> dict[str, t.Term]:
        parent = self.location.child(keyword)
        return {name: self._parse(parent.child(name)) for name in names}

    def counts(self, least: str, most: str) -> tuple[int, int | None]:
        return int(self.schema.get(least, 0)), int(self.schema[most]) if most in self.schema else None

    def lacks(self, keyword: str) -> bool:
        return version_lacks(self.location.resource.version, keyword)

    def pattern(self, keyword: str, pattern: str) -> StringSet:
        try:
            allowed = StringSet.from_pattern(pattern)
            # Lookaheads beside counted repeats can exhaust the engine, which must show now and not in mid-answer.
            if (
                ("(?=" in pattern or "(?!" in pattern)
                and _LARGE_COUNT.search(pattern)
                and not self._abilities.can_follow(allowed)
            ):
                raise ScalarError("its lookaheads and counted repeats together are too complex")
            return allowed
        except ScalarError as error:
            cause = f"The pattern {pattern!r:.200} cannot be used: {error}"
            raise self.error(keyword, cause, "Rewrite it, or remove it and check the value afterwards.") from None

    def check_writable(self, keyword: str, text: str) -> None:
        if not text.isascii() and not self._abilities.can_write(text):
            raise self.error(keyword, f"'{keyword}' holds a character that the model cannot write", "Remove it.")

    def error(self, keyword: str, cause: str, hint: str) -> ConstraintError:
        return ConstraintError(cause, f"{self.location.pointer}/{keyword}", keyword, hint)


def _type(site: Site) -> t.Term:
    names = site.schema["type"]
    names = frozenset([names] if isinstance(names, str) else names)
    return t.Types(names | {"null"} if site.schema.get("nullable") is True else names)


def _values(site: Site, keyword: str, values: list[Any]) -> t.Term:
    if len(values) > limits.ENUM_VALUES:
        cause = f"The enum has more than {limits.ENUM_VALUES:,} values"
        raise site.error(keyword, cause, "Use a pattern, or choose in two steps.")
    try:
        text = json.dumps(values, ensure_ascii=False, allow_nan=False)
    except ValueError:
        raise site.error(keyword, "JSON has no NaN or infinity", "Remove the value.") from None
    site.check_writable(keyword, text)
    return one_of_values(values, site.location.pointer, keyword)


def _range(site: Site) -> t.Term:
    schema, allowed = site.schema, NumberSet.anything()
    for closed, opened, bound in (
        ("minimum", "exclusiveMinimum", NumberSet.at_least),
        ("maximum", "exclusiveMaximum", NumberSet.at_most),
    ):
        if closed in schema:
            allowed &= bound(schema[closed], exclusive=schema.get(opened) is True)
        if not isinstance(schema.get(opened, False), bool):
            allowed &= bound(schema[opened], exclusive=True)
    return t.Numbers(allowed)


def _format(site: Site) -> t.Term | None:
    allowed = StringSet.from_format(site.schema["format"])
    return None if allowed is None else t.Strings(allowed)


def _content(site: Site) -> t.Term | None:
    """Only draft 7 lets a validator check what a string encodes."""
    if site.location.resource.version != 7:
        return None
    if site.schema.get("contentMediaType") == "application/json":
        raise site.error("contentMediaType", "JSON inside a string cannot be enforced", "Describe the value itself.")
    if site.schema.get("contentEncoding") != "base64":
        return None
    return t.Doubtful(t.Strings(StringSet.from_pattern(_BASE64)))


def _members(site: Site) -> t.Term:
    properties = None
    if "properties" in site.schema:
        site.check_writable("properties", "".join(site.schema["properties"]))
        properties = site.named("properties", list(site.schema["properties"]))
    patterns = list(site.schema.get("patternProperties", ()))
    values = site.named("patternProperties", patterns) if patterns else {}
    keyed = tuple((site.pattern("patternProperties", pattern), value) for pattern, value in values.items())
    return t.Members(properties, keyed, site.optional("additionalProperties"))


def _required(site: Site, keyword: str, names: Any) -> t.Term:
    if not EXPECTATIONS["required"].holds(names):
        raise site.error(keyword, f"'{keyword}' must hold lists of property names", "Correct the schema.")
    site.check_writable(keyword, "".join(names))
    return t.Required(tuple(dict.fromkeys(names)), pointer=site.location.pointer, keyword=keyword)


def _dependencies(site: Site, keyword: str) -> t.Term:
    parts = []
    for name, dependency in site.schema[keyword].items():
        if keyword == "dependentRequired" or (keyword == "dependencies" and isinstance(dependency, list)):
            then = _required(site, keyword, dependency)
        else:
            then = site.named(keyword, [name])[name]
        # Negated twice, so that a closed object does not gain the key.
        present = t.AllOf((t.Types(frozenset({"object"})), _required(site, keyword, [name]))).negation.negation
        parts.append(t.If(present, then, t.TRUE, pointer=site.location.pointer, keyword=keyword))
    return t.AllOf(tuple(parts))


def _items(site: Site) -> t.Term:
    if isinstance(site.schema["items"], list):
        return t.Items(site.listed("items"), site.optional("additionalItems"))
    skipped = 0 if site.lacks("prefixItems") else len(site.schema.get("prefixItems", ()))
    return t.Items((t.TRUE,) * skipped, site.term("items"))


def _contains(site: Site) -> t.Term:
    item = site.term("contains")
    least, most = site.counts("minContains", "maxContains")
    counted = t.Contains(item, least if "minContains" in site.schema else 1, most)
    if site.lacks("minContains") and (counted.least, most) != (1, None):
        return t.AllOf((t.Contains(item, 1, None), t.Doubtful(counted)))
    return counted


def _if(site: Site) -> t.Term:
    return t.If(site.term("if"), site.optional("then") or t.TRUE, site.optional("else") or t.TRUE)


READERS: dict[str, Callable[[Site], t.Term | None]] = {
    "type": _type,
    "enum": lambda site: _values(site, "enum", site.schema["enum"]),
    "const": lambda site: _values(site, "const", [site.schema["const"]]),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _range),
    "multipleOf": lambda site: t.Numbers(NumberSet.multiple_of(site.schema["multipleOf"])),
    **dict.fromkeys(
        ("minLength", "maxLength"), lambda site: t.Strings(StringSet.of_length(*site.counts("minLength", "maxLength")))
    ),
    "pattern": lambda site: t.Strings(site.pattern("pattern", site.schema["pattern"])),
    "format": _format,
    "x-verbatim": lambda site: t.Strings(StringSet.verbatim()) if site.schema["x-verbatim"] else None,
    **dict.fromkeys(("contentEncoding", "contentMediaType"), _content),
    **dict.fromkeys(("properties", "patternProperties", "additionalProperties"), _members),
    "required": lambda site: _required(site, "required", site.schema["required"]),
    "propertyNames": lambda site: t.PropertyNames(site.term("propertyNames")),
    **dict.fromkeys(
        ("minProperties", "maxProperties"), lambda site: t.PropertyCount(*site.counts("minProperties", "maxProperties"))
    ),
    "dependencies": lambda site: _dependencies(site, "dependencies"),
    "dependentRequired": lambda site: _dependencies(site, "dependentRequired"),
    "dependentSchemas": lambda site: _dependencies(site, "dependentSchemas"),
    "items": _items,
    "prefixItems": lambda site: t.Items(site.listed("prefixItems"), None),
    **dict.fromkeys(("minItems", "maxItems"), lambda site: t.ItemCount(*site.counts("minItems", "maxItems"))),
    "contains": _contains,
    "uniqueItems": lambda site: t.UniqueItems() if site.schema["uniqueItems"] else None,
    "allOf": lambda site: t.AllOf(site.listed("allOf")),
    "anyOf": lambda site: t.AnyOf(site.listed("anyOf")),
    "oneOf": lambda site: t.OneOf(site.listed("oneOf")),
    "not": lambda site: t.Not(site.term("not")),
    "if": _if,
}


def one_of_values(values: Sequence[Any], pointer: str, keyword: str) -> t.Term:
    numbers = [value for value in values if isinstance(value, int | float) and not isinstance(value, bool)]
    strings = [value for value in values if isinstance(value, str)]
    scalars = t.Scalars(
        tuple(dict.fromkeys(value for value in values if value is None or isinstance(value, bool))),
        NumberSet.of_values(numbers) if numbers else None,
        StringSet.of_values(strings) if strings else None,
        pointer=pointer,
        keyword=keyword,
    )
    containers = [_container(value, pointer, keyword) for value in values if isinstance(value, dict | list)]
    if not containers:
        return scalars
    # Negated twice, because a constant evaluates no properties or items.
    return t.AnyOf((scalars, *containers), pointer=pointer, keyword=keyword).negation.negation


def _container(value: dict[str, Any] | list[Any], pointer: str, keyword: str) -> t.Term:
    if isinstance(value, list):
        prefix = tuple(one_of_values([item], pointer, keyword) for item in value)
        parts = t.Types(frozenset({"array"})), t.ItemCount(len(value), len(value)), t.Items(prefix, None)
        return t.AllOf(parts, pointer=pointer, keyword=keyword)
    members = t.Members({name: one_of_values([item], pointer, keyword) for name, item in value.items()}, (), t.FALSE)
    return t.AllOf(
        (t.Types(frozenset({"object"})), t.Required(tuple(value)), members), pointer=pointer, keyword=keyword
    )
