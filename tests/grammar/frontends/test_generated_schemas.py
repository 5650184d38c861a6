"""Generated schemas against jsonschema: nothing invalid gets through, and no walk gets stuck."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from strictserve_grammar import ConstraintError
from tests.grammar.support import accepts, default_compiler, random_document, text_of
from tests.support.judge import fault

NAMES = st.sampled_from(["a", "b", "ab"])
COUNTS = st.integers(0, 3)
NUMBERS = st.sampled_from([-1, 0, 1, 2, 3, 1.5])
PATTERNS = st.sampled_from(["^a", "b$", "^[ab]$", "^a*$"])
TYPES = st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"])
VALUES = st.recursive(
    st.one_of(st.none(), st.booleans(), NUMBERS, NAMES, st.just("")),
    lambda inner: st.one_of(st.lists(inner, max_size=3), st.dictionaries(NAMES | st.just("c"), inner, max_size=3)),
    max_leaves=4,
)
NAME_LISTS = st.lists(NAMES, max_size=2, unique=True)
PLAIN_KEYWORDS = {
    "type": TYPES | st.lists(TYPES, min_size=1, max_size=3, unique=True),
    "const": VALUES,
    "enum": st.lists(VALUES, min_size=1, max_size=3),
    "multipleOf": st.sampled_from([2, 0.5]),
    "pattern": PATTERNS,
    "required": NAME_LISTS,
    "dependentRequired": st.dictionaries(NAMES, NAME_LISTS, max_size=2),
    "uniqueItems": st.booleans(),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], NUMBERS),
    **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"], COUNTS),
}


def one_keyword(keywords):
    return st.one_of([st.fixed_dictionaries({keyword: values}) for keyword, values in keywords.items()])


def merged(parts):
    return st.lists(parts, min_size=1, max_size=3).map(lambda drawn: {k: v for part in drawn for k, v in part.items()})


def applicators(inner):
    several, child = st.lists(inner, min_size=1, max_size=3), inner | st.just({"$ref": "#"})
    single = one_keyword(
        {
            "properties": st.dictionaries(NAMES, child, min_size=1, max_size=3),
            "patternProperties": st.dictionaries(PATTERNS, child, min_size=1, max_size=2),
            "dependentSchemas": st.dictionaries(NAMES, inner, min_size=1, max_size=2),
            **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], several),
            **dict.fromkeys(["not", "propertyNames", "unevaluatedProperties", "unevaluatedItems"], inner),
            **dict.fromkeys(["items", "additionalProperties"], child),
        }
    )
    condition = st.fixed_dictionaries({"if": inner}, optional={"then": inner, "else": inner})
    contains = st.fixed_dictionaries({"contains": inner}, optional={"minContains": COUNTS, "maxContains": COUNTS})
    return merged(st.one_of(single, condition, contains, one_keyword(PLAIN_KEYWORDS)))


SCHEMAS = applicators(st.recursive(st.booleans() | merged(one_keyword(PLAIN_KEYWORDS)), applicators, max_leaves=5))


def check_sound(schema, values, open_objects):
    try:
        grammar = default_compiler().json_schema(schema, open_objects)
    except ConstraintError as error:
        if str(error).startswith("No document satisfies"):
            assert [value for value in values if fault(schema, text_of(value)) is None] == []
        return
    for value in values:
        assert not accepts(grammar, value) or fault(schema, text_of(value)) is None, json.dumps(value)
    for seed in range(2):
        text = random_document(grammar, seed, grammar.min_tokens + 10)
        assert fault(schema, text) is None, text


@settings(max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    SCHEMAS, st.sampled_from([{}, {"type": "object"}, {"type": "array"}]), st.lists(VALUES, max_size=6), st.booleans()
)
def test_only_valid_documents_get_through(schema, kind, values, open_objects):
    check_sound(schema | kind, values, open_objects)
