"""JSON against a schema, by the jsonschema package."""

import contextlib
import functools
import json
import math
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

import attrs
import jsonschema
import regex
import regress
from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, ValidationError, validators
from referencing import Registry

from strictserve.validation import verbatim
from strictserve.validation.nodes import Span

_DECODER = json.JSONDecoder()
_ASCII = bytes(range(128))
_DRAFTS = {
    "draft-03": Draft4Validator,
    "draft-04": Draft4Validator,
    "draft-06": jsonschema.Draft6Validator,
    "draft-07": Draft7Validator,
    "2019-09": jsonschema.Draft201909Validator,
}

Keyword = Callable[[Any, Any, Any, Any], Iterator[ValidationError] | None]


def schema_problem(schema: str, answer: str) -> str | None:
    try:
        value = json.loads(answer, object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite)
    except ValueError as error:
        return f"it is not JSON: {error}"
    with _ecma_patterns():
        failure = next(_validator(schema).iter_errors(verbatim.located(value)), None)
    return None if failure is None else f"{failure.json_path} breaks `{failure.validator}`"


def schema_errors(schema: str, value: Any) -> list[ValidationError]:
    with _ecma_patterns():
        return list(_validator(schema).iter_errors(value))


def rejected_strings(schema: str, value: Any) -> set[str]:
    """The strings in an invalid value that break a `pattern` or a `format`, in any branch."""
    errors = schema_errors(schema, value)
    for error in errors:  # Grows as it is read.
        errors += error.context or ()
    return {str(error.instance) for error in errors if error.validator in ("pattern", "format")}


def json_value(schema: Any) -> Span:
    """A valid value inside other text."""
    source = schema if isinstance(schema, str) else json.dumps(schema)

    def ends(text: str, start: int) -> int:
        try:
            _, end = _DECODER.raw_decode(text, start)
        except ValueError:
            return 0
        # A number alone has no closing mark, so what follows it may look like more of it.
        candidates = range(start + 1, end + 1) if text[start] in "-0123456789" else [end]
        return sum(1 << end for end in candidates if schema_problem(source, text[start:end]) is None)

    return Span(ends)


@contextlib.contextmanager
def _ecma_patterns() -> Iterator[None]:
    """jsonschema has no setting for the regex dialect. A worker has one thread, so nothing else sees the change."""
    modules = [getattr(jsonschema, name) for name in ("_keywords", "_legacy_keywords", "_utils")]
    for module in modules:
        module.re = SimpleNamespace(search=lambda pattern, text: _searcher(pattern)(text))
    try:
        yield
    finally:
        for module in modules:
            module.re = re


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("a key repeats")
    return members


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
    return number


@functools.lru_cache(maxsize=512)
def _searcher(pattern: str) -> Callable[[str], object]:
    try:
        return regress.Regex(pattern, "u").find
    except regress.RegressError:
        pass
    try:
        return regex.compile(pattern).search  # Pydantic passes Python's own syntax through.
    except regex.error:
        return regress.Regex(pattern).find


@functools.lru_cache(maxsize=64)
def _validator(text: str) -> Any:
    schema = json.loads(text)
    # By a part of the address, which people write with https, with no "#", or as a hyper-schema.
    declared = str(schema.get("$schema")) if isinstance(schema, dict) else ""
    draft = next((draft for mark, draft in _DRAFTS.items() if mark in declared), Draft202012Validator)
    # An empty registry keeps jsonschema from fetching references.
    return _dialect(draft)(schema, format_checker=_format_checker(), registry=Registry())


@functools.cache
def _format_checker() -> jsonschema.FormatChecker:
    standard = Draft202012Validator.FORMAT_CHECKER
    checker = jsonschema.FormatChecker(())
    checker.checkers.update(standard.checkers)

    def check_as(uri_format: str) -> Callable[[object], bool]:
        # An IRI is a URI once its characters beyond ASCII are percent-encoded.
        return lambda text: not isinstance(text, str) or standard.conforms(quote(text, safe=_ASCII), uri_format)

    def check_without_zone(zoned_format: str) -> Callable[[object], bool]:
        return lambda text: not isinstance(text, str) or standard.conforms(f"{text}Z", zoned_format)

    checker.checks("time-local")(check_without_zone("time"))
    checker.checks("date-time-local")(check_without_zone("date-time"))
    checker.checks("iri")(check_as("uri"))
    checker.checks("iri-reference")(check_as("uri-reference"))
    return checker


@functools.cache
def _dialect(draft: Any) -> Any:
    """The draft, with exact decimals, `nullable`, and the older spellings that schemas use without declaring them."""
    older = Draft7Validator.VALIDATORS

    def nullable_type(validator: Any, types: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
        if not (instance is None and schema.get("nullable") is True):
            yield from draft.VALIDATORS["type"](validator, types, instance, schema)

    def items(validator: Any, value: Any, instance: Any, schema: Any) -> Any:
        keywords = older if isinstance(value, list) else draft.VALIDATORS
        return keywords["items"](validator, value, instance, schema)

    def additional_items(validator: Any, value: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(schema.get("items"), list):
            yield from older["additionalItems"](validator, value, instance, schema)

    def reference(validator: Any, value: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
        # Older drafts skip what stands beside a reference.
        yield from verbatim.check(validator, schema.get(verbatim.KEYWORD), instance, schema)
        yield from draft.VALIDATORS["$ref"](validator, value, instance, schema)

    keywords = {
        "$ref": reference,
        verbatim.KEYWORD: verbatim.check,
        "type": nullable_type,
        "items": items,
        "additionalItems": additional_items,
        "dependencies": older["dependencies"],
        "multipleOf": _multiple_of,
        "exclusiveMinimum": _exclusive("exclusiveMinimum", "minimum"),
        "exclusiveMaximum": _exclusive("exclusiveMaximum", "maximum"),
        "minimum": older["minimum"],
        "maximum": older["maximum"],
    }
    dialect = validators.extend(draft, keywords)
    # The stock method goes back to the plain draft wherever it meets `$schema`.
    dialect.evolve = lambda self, **changes: attrs.evolve(self, **changes)
    return dialect


def _exclusive(keyword: str, bound: str) -> Keyword:
    def check(validator: Any, value: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
        if not isinstance(value, bool):
            yield from Draft7Validator.VALIDATORS[keyword](validator, value, instance, schema)
        elif bound in schema:
            yield from Draft4Validator.VALIDATORS[bound](validator, schema[bound], instance, schema)

    return check


def _multiple_of(validator: Any, step: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
    if validator.is_type(instance, "number") and Fraction(str(instance)) % Fraction(str(step)):
        yield ValidationError(f"{instance} is not a multiple of {step}")
