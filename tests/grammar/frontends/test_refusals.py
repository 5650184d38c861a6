from functools import reduce

import pytest

from strictserve_grammar import ConstraintError
from strictserve_grammar.frontends.schema.keywords import EXPECTATIONS
from tests.grammar.support import default_compiler, record

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
QUOTED = {"x-verbatim": True}

REFUSALS = [
    (record(a={"type": "text"}), "/properties/a/type", "must be one of"),
    ({"type": []}, "/type", "must be one of"),
    ({"items": {"minLength": -1}}, "/items/minLength", "whole number"),
    ({"maxItems": "3"}, "/maxItems", "whole number"),
    ({"minimum": True}, "/minimum", "a number"),
    ({"multipleOf": 0}, "/multipleOf", "above 0"),
    ({"enum": [float("nan")]}, "/enum", "NaN"),
    ({"required": "a"}, "/required", "list of property names"),
    ({"anyOf": []}, "/anyOf", "non-empty"),
    ({"allOf": [{}, 3]}, "/allOf/1", "must be an object"),
    ({"dependentRequired": {"a": "b"}}, "/dependentRequired", "property names"),
    ({"pattern": "^([A-Z]$"}, "/pattern", "never closed"),
    ({"pattern": r"(a+)\1"}, "/pattern", "cannot be used"),
    ({"pattern": r"^(?!.*://)(?=.{1,255}$)(.{1,63}\.){1,127}(?![0-9]*$)[a-z0-9-]+\.?$"}, "/pattern", "too complex"),
    ({"patternProperties": {"[": {}}}, "/patternProperties", "cannot be used"),
    ({"$ref": "#/$defs/missing"}, "/$ref", "does not have"),
    ({"$ref": "#missing"}, "/$ref", "anchor"),
    ({"not": {"$ref": "https://example.com/schema.json"}}, "/not/$ref", "nothing is fetched"),
    ({"anyOf": [{"type": "null"}, {"$ref": "#"}]}, "/anyOf/1/$ref", "back to itself"),
    ({"$schema": DRAFT_7, "contentMediaType": "application/json"}, "/contentMediaType", "cannot be enforced"),
    (record(a={"type": ["integer", "null"], **QUOTED}), "/properties/a/x-verbatim", "only for strings.*number"),
    ({"anyOf": [{"type": "number"}, {"type": "string"}], **QUOTED}, "/x-verbatim", "type number"),
    ({"$defs": {"n": {"enum": [1, 2]}}, "$ref": "#/$defs/n", **QUOTED}, "/x-verbatim", "type number"),
    ({"allOf": [{"type": "number"}, QUOTED]}, "/allOf/1/x-verbatim", "type number"),
    ({"type": "array", "items": {"type": "string"}, **QUOTED}, "/x-verbatim", "type array"),
    (False, "", "No document"),
    ({"enum": []}, "/enum", "No document"),
    (
        record(a=record(b={"type": "integer", "minimum": 1.2, "maximum": 1.8})),
        "/properties/a/properties/b/minimum",
        "No doc",
    ),
    (record(a={"type": "string", "pattern": "^a{5}$", "maxLength": 4}), "/properties/a/maxLength", "No document"),
    ({"type": "array", "minItems": 1, "items": {"type": "null", "const": 1}}, "/items/const", "No document"),
    ({"type": "object", "required": ["a"], "additionalProperties": False}, "/additionalProperties", "No document"),
    ({"type": "object", "minProperties": 3, "propertyNames": {"pattern": "^[ab]$"}}, "/propertyNames", "No document"),
    ({"type": "array", "contains": {}, "minContains": 2, "maxContains": 1}, "/contains", "No document"),
    ({"oneOf": [{"type": "null"}, {"type": "null"}]}, "/oneOf", "No document"),
    (record(next={"$ref": "#"}), "", "contain itself"),
    ({"type": "array", "not": {"uniqueItems": True}}, "/not/uniqueItems", "cannot be enforced"),
    ({"enum": list(range(20_001))}, "/enum", "more than 20,000"),
    ({"description": "x" * 5_000_000}, "", "larger than"),
    (reduce(lambda inner, _: {"items": inner}, range(70), {}), "/items" * 64, "levels deep"),
    ({"const": reduce(lambda inner, _: [inner], range(5000), [])}, "", "too deeply"),
    ({"const": {1, 2}}, "", "not JSON"),
    ([], "", "must be an object"),
    ({"dependentRequired": {f"a{n}": [f"b{n}"] for n in range(40)}}, "/dependentRequired", "too complex"),
]


@pytest.mark.parametrize(("schema", "pointer", "cause"), REFUSALS, ids=[f"{c} {p}"[:60] for _, p, c in REFUSALS])
def test_a_refusal_names_the_cause_the_place_and_a_hint(schema, pointer, cause):
    with pytest.raises(ConstraintError, match=cause) as caught:
        default_compiler().json_schema(schema)
    assert caught.value.pointer == pointer
    assert pointer in str(caught.value) and caught.value.hint


@pytest.mark.parametrize("keyword", sorted(EXPECTATIONS))
def test_no_value_of_a_keyword_raises_anything_else(keyword):
    refused = 0
    for value in (None, True, -1, 1.5, 10**400, 1e308, "", "[", [], [None], [[]], {}, {"a": None}, {"a": [1]}):
        try:
            default_compiler().json_schema({keyword: value, "$id": value, "$anchor": value, "$schema": value})
        except ConstraintError:
            refused += 1
    assert refused or keyword == "const"
