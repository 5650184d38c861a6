"""Each row is a schema and values on both sides of it. jsonschema says which side, and we must agree on all."""

from itertools import permutations

import pytest

from tests.grammar.support import accepts, accepts_text, default_compiler, random_document, record, text_of
from tests.support.judge import fault

INTEGER, STRING, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFT_2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}
A, B, C = {"a": 1}, {"b": 1}, {"c": 1}
OBJECTS = [{}, A, B, C, A | B, A | C, A | B | C, {"a": "x"}, {"a": "x", "b": 1}, {"a": 1, "b": "x"}, 5]
ARRAYS = [[], [1], ["x"], [1, 2], [1, "x"], ["x", 1], ["x", "y"], [1, 2, 3], [1, "x", 2], ["x", 1, "y", 2], 5]

EXACT = {
    "types": ({"type": ["integer", "null"]}, [1, None, 1.5, "1", True]),
    "enum": ({"enum": [1, "a", None, [1, {"b": False}]]}, [1, True, "a", [1, {"b": False}], [1, {"b": 0}], [1]]),
    "enum and type": ({"type": "string", "enum": ["ab", "abc", 1], "maxLength": 2}, ["ab", "abc", 1]),
    "range": ({"exclusiveMinimum": -1.5, "maximum": 10, "multipleOf": 0.25}, [-1.5, -1.25, 0.3, 10, 10.25, "x"]),
    "draft 4 range": (DRAFT_4 | {"minimum": 1, "exclusiveMinimum": True}, [1, 2]),
    "string": ({"pattern": "b", "minLength": 2, "maxLength": 3}, ["b", '"b\n', "éb", "aa", "abcd"]),
    "lookahead and count": ({"pattern": r"^(?=.*\d)[a-z\d]{3,64}$"}, ["ab1", "abc", "a1"]),
    "format": ({"format": "date"}, ["2024-02-29", "2023-02-29"]),
    "unknown keywords": ({"format": "path", "x-guidance": {"lenient": True}, "type": "string"}, ["a", 1]),
    "properties": ({"properties": {"a": INTEGER, "b": False}, "required": ["a"]}, OBJECTS),
    "required alone": ({"required": ["b"]}, OBJECTS),
    "additional": ({"properties": {"a": True}, "additionalProperties": STRING}, OBJECTS),
    "patterns": ({"patternProperties": {"[ab]": INTEGER, "b": {"minimum": 2}}, "additionalProperties": False}, OBJECTS),
    "names": ({"propertyNames": {"enum": ["a", "b"]}, "minProperties": 1}, OBJECTS),
    "property counts": ({"properties": {"a": {}, "b": {}}, "minProperties": 2, "maxProperties": 2}, OBJECTS),
    "dependentRequired": ({"dependentRequired": {"a": ["b"]}}, OBJECTS),
    "dependentSchemas": ({"dependentSchemas": {"a": {"properties": {"b": STRING}}}}, OBJECTS),
    "dependencies": (DRAFT_7 | {"dependencies": {"a": ["c"], "c": {"required": ["b"]}}}, OBJECTS),
    "items": ({"items": INTEGER, "minItems": 1, "maxItems": 2}, ARRAYS),
    "tuple": ({"prefixItems": [INTEGER, STRING], "items": False}, ARRAYS),
    "draft 7 tuple": (DRAFT_7 | {"items": [STRING], "additionalItems": INTEGER}, ARRAYS),
    "contains": ({"contains": STRING}, ARRAYS),
    "counted contains": ({"prefixItems": [{}], "contains": INTEGER, "minContains": 2, "maxContains": 2}, ARRAYS),
    "unique": ({"uniqueItems": True}, [[1, 2], [1, 1], [A | B, B | A], [[1], [True]]]),
    "allOf": ({"allOf": [{"properties": {"a": INTEGER}}, {"required": ["a", "b"]}]}, OBJECTS),
    "allOf closed": (
        {"allOf": [{"properties": {"a": {}}, "additionalProperties": False}, {"properties": {"b": {}}}]},
        OBJECTS,
    ),
    "anyOf siblings": ({"properties": {"a": INTEGER}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, OBJECTS),
    "oneOf required": ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, OBJECTS),
    "oneOf numbers": ({"oneOf": [INTEGER, {"minimum": 2}]}, [1, 1.5, 2, 2.5]),
    "oneOf closed": ({"oneOf": [{"properties": {k: {}}, "additionalProperties": False} for k in "ab"]}, OBJECTS),
    "oneOf arrays": ({"oneOf": [{"items": INTEGER}, {"items": STRING}]}, ARRAYS),
    "not properties": ({"not": {"properties": {"a": INTEGER, "b": INTEGER}}}, OBJECTS),
    "not enum": ({"not": {"enum": ["a", 1, [1], A]}}, ["a", "b", 1, 2, [1], [1, 2], A, {"a": 2}, {}]),
    "not oneOf": ({"not": {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}}, OBJECTS),
    "not contains": ({"not": {"contains": STRING}}, ARRAYS),
    "not names": ({"allOf": [{"not": {"propertyNames": {"not": {"const": name}}}} for name in "ab"]}, OBJECTS),
    "not tuple": ({"not": {"prefixItems": [INTEGER], "items": STRING}}, ARRAYS),
    "if": ({"if": {"properties": {"a": INTEGER}}, "then": {"required": ["c"]}, "else": {"required": ["b"]}}, OBJECTS),
    "unevaluatedProperties": ({"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": STRING}, OBJECTS),
    "cousins evaluate nothing": ({"allOf": [{"properties": {"a": {}}}, {"unevaluatedProperties": False}]}, OBJECTS),
    "unevaluatedItems": ({"allOf": [{"prefixItems": [INTEGER]}], "unevaluatedItems": STRING}, ARRAYS),
    "recursion": (record(a={"anyOf": [NULL, {"$ref": "#"}]}), [{"a": {"a": None}}, {"a": {"a": 1}}]),
    "pointer escapes": ({"$ref": "#/$defs/a~1b%25", "$defs": {"a/b%": NULL}}, [None, 1]),
    "anchor": ({"$ref": "#n", "$defs": {"x": {"$anchor": "n"} | NULL}}, [None, 1]),
    "id": (
        {
            "$id": "https://example.com/a",
            "$ref": "b",
            "$defs": {"n": STRING, "b": {"$id": "b", "$ref": "#/$defs/n", "$defs": {"n": NULL}}},
        },
        [None, "x"],
    ),
    "ref siblings": ({"$ref": "#/$defs/n", "minimum": 2, "$defs": {"n": INTEGER}}, [1, 2]),
    "draft 7 ref": (
        DRAFT_7 | {"$ref": "#/definitions/n", "minimum": 2, "definitions": {"n": INTEGER}},
        [1, "x"],
    ),
    "dynamicRef": ({"$dynamicAnchor": "t", "type": "array", "items": {"$dynamicRef": "#t"}}, [[[]], [[1]]]),
    "recursiveRef": (
        DRAFT_2019 | {"$recursiveAnchor": True, "type": "array", "items": {"$recursiveRef": "#"}},
        [[[]], [[1]]],
    ),
    "a keyword that the draft lacks": (DRAFT_4 | {"not": {"type": "integer", "const": 1}}, [1, 2, "x"]),
}


@pytest.mark.parametrize(("schema", "values"), EXACT.values(), ids=EXACT)
def test_agrees_with_jsonschema(schema, values):
    grammar = default_compiler().json_schema(schema, open_objects=True)
    verdicts = [fault(schema, text_of(value)) is None for value in values]
    assert len(set(verdicts)) == 2
    assert [value for value, valid in zip(values, verdicts, strict=True) if accepts(grammar, value) != valid] == []
    assert fault(schema, random_document(grammar, 0, grammar.min_tokens + 12)) is None


# The valid values that have a key which their object, or its branch, does not list.
UNLISTED = {
    "properties": [A | C],
    "property counts": [A | C],
    "dependentSchemas": [A, A | C, {"a": "x"}, {"a": 1, "b": "x"}],
    "allOf": [A | B | C],
    "anyOf siblings": [A | C, A | B | C],
    "if": [A | B | C],
}


def key_orders(value):
    return map(dict, permutations(value.items())) if isinstance(value, dict) else [value]


@pytest.mark.parametrize("name", EXACT)
def test_by_default_only_unlisted_keys_and_other_key_orders_are_lost(name):
    schema, values = EXACT[name]
    grammar = default_compiler().json_schema(schema)
    expected = [
        value for value in values if fault(schema, text_of(value)) is None and value not in UNLISTED.get(name, [])
    ]
    assert [value for value in values if any(accepts(grammar, each) for each in key_orders(value))] == expected
    assert fault(schema, random_document(grammar, 0, grammar.min_tokens + 12)) is None


LISTS_A = {"type": "object", "properties": {"a": INTEGER}}
CLOSED = {
    "listed": (LISTS_A, [{}, A], [B, A | B]),
    "required but not listed": (LISTS_A | {"required": ["b"]}, [B, A | B], [B | C]),
    "after merging": ({"allOf": [LISTS_A, {"properties": {"b": {}}}]}, [A | B], [B | A, A | C]),
    "says something of others": (LISTS_A | {"additionalProperties": True}, [A | B], [B | A]),
    "patterns": (LISTS_A | {"patternProperties": {"^b": {}}}, [A | B], [A | C]),
    "needs more than it lists": (LISTS_A | {"minProperties": 2}, [A | B], [A]),
    "lists nothing": ({"type": "object"}, [{}, B | A], [[]]),
    "not inside a negation": ({"type": "object", "not": {"properties": {"a": STRING}}}, [A, A | B], [B]),
    "a negation adds no key": ({"oneOf": [record(a=INTEGER), record(b=STRING)]}, [A, {"b": ""}], [A | B]),
    "nullable": ({"type": "string", "nullable": True}, [None, ""], [1]),
    "anything": (True, [None, [A, {"b": [1.5]}]], []),
    "a keyword that the draft lacks is enforced": (DRAFT_4 | {"const": 1}, [1], [2]),
}


@pytest.mark.parametrize(("schema", "good", "bad"), CLOSED.values(), ids=CLOSED)
def test_by_default(schema, good, bad):
    grammar = default_compiler().json_schema(schema)
    assert [value for value in good + bad if accepts(grammar, value)] == good


@pytest.mark.parametrize(
    "text",
    [
        b'{"a":1}',
        b'{ "a": 1}',
        b'{"a": 1} ',
        b'{"a": 1, "a": 1}',
        b'{"b": 1, "b": 1}',
        b'{"\\u0061": "x"}',
        b'{"b": "\t"}',
        b'{"b": "\xc3"}',
        b'{"b": "\xed\xa0\x80"}',
        b'{"a": 01}',
        b'{"a": 1, }',
        b'{"a": ' + b"1" * 400 + b"}",
    ],
)
def test_one_layout_and_no_runaway(text):
    grammar = default_compiler().json_schema(LISTS_A, open_objects=True)
    assert accepts_text(grammar, b'{"b": "\\t", "a": 1}')
    assert not accepts_text(grammar, text)
