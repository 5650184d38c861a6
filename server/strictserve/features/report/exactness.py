"""Where the masks leave out valid values, beyond what they leave out of every schema."""

from collections.abc import Iterator
from typing import Any

from strictserve.features.report.model import Finding
from strictserve.features.report.walk import Subschemas
from strictserve_grammar.analysis import losses, narrows_multiples, narrows_pattern

_DIRECTLY = "State the allowed values directly, or tell the branches apart by a required constant."
_FORMATS = {
    **dict.fromkeys(
        ("time", "date-time", "time-local", "date-time-local"), "no leap second, and at most 12 digits of fraction"
    ),
    "duration": "at most 9 digits a unit",
    **dict.fromkeys(("email", "idn-email"), "only ASCII, no quoted part, and a domain of two labels or more"),
    **dict.fromkeys(("hostname", "idn-hostname"), "only ASCII, no Punycode and no final dot"),
    **dict.fromkeys(("uri", "uri-reference"), "ports of at most 5 digits, and no IPvFuture"),
    **dict.fromkeys(("iri", "iri-reference"), "only the Basic Multilingual Plane, and IPv6 in full"),
    **dict.fromkeys(("uri-template", "relative-json-pointer", "regex"), "only what all validators agree on"),
    **dict.fromkeys(("ipv4network", "ipv6network", "ipvanynetwork"), "only whole octets or groups"),
}


def narrowings(schema: Any) -> Iterator[Finding]:
    narrowed, impossible = losses(schema)
    for pointer in narrowed:
        yield Finding("note", "narrowed", pointer, "Some values that are valid here are never written.", _DIRECTLY)
    for pointer in impossible:
        fix = "Loosen the keywords that contradict each other."
        yield Finding("warning", "never_written", pointer, "No value satisfies this, so it is never written.", fix)
    subschemas = Subschemas(schema)
    for location, _, _ in subschemas:
        for keyword, message, fix in _by_keyword(location.schema):
            yield Finding("note", "narrowed", f"{location.pointer}/{keyword}", message, fix)
        for keyword in ("unevaluatedProperties", "unevaluatedItems"):
            merged = subschemas.merged((location,), ("allOf", "$ref")) if keyword in location.schema else ()
            if any("anyOf" in each.schema for each in merged):
                message = "Only one matching branch of the `anyOf` counts as evaluating."
                yield Finding("note", "narrowed", f"{location.pointer}/{keyword}", message, _DIRECTLY)


def _by_keyword(schema: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    if (name := str(schema.get("format"))) in _FORMATS:
        yield "format", f"The format `{name}` is written with {_FORMATS[name]}.", "If you need more, use a `pattern`."
    for keyword, patterns in (
        ("pattern", [schema.get("pattern")]),
        ("patternProperties", schema.get("patternProperties")),
    ):
        if isinstance(patterns, list | dict) and any(map(narrows_pattern, patterns)):
            message = "Text on which regex dialects disagree, or that needs an assertion in a long repeat, is left out."
            yield keyword, message, "Spell classes out, as in `[ \\t]` for `\\s`, and move assertions out of repeats."
    if narrows_multiples(schema.get("multipleOf")):
        message = "Only the 2,000 multiples on each side of zero are written."
        yield "multipleOf", message, "Ask for the number of steps, and multiply it yourself."
