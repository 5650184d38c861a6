"""Generated schemas against jsonschema: most compile, nothing invalid gets through, and no walk gets stuck."""

import json
from collections import Counter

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
KINDS = st.sampled_from([{}, {"type": "object"}, {"type": "array"}])
SAMPLES = [None, 1, "a", [], [1], {}]


def check_sound(schema, values, open_objects):
    """Counts what became of the schema and of its valid values."""
    valid = [value for value in values if fault(schema, text_of(value)) is None]
    try:
        grammar = default_compiler().json_schema(schema, open_objects)
    except ConstraintError as error:
        if not str(error).startswith("No document satisfies"):
            return Counter(refused=1)
        assert valid == []
        return Counter(unsatisfiable=1)
    accepted = [value for value in values if accepts(grammar, value)]
    for value in accepted:
        assert fault(schema, text_of(value)) is None, json.dumps(value)
    for seed in range(2):
        text = random_document(grammar, seed, grammar.min_tokens + 10)
        assert fault(schema, text) is None, text
    return Counter(compiled=1, valid=len(valid), accepted=len(accepted))


def test_most_schemas_compile_and_only_valid_documents_get_through():
    counts = Counter()

    @settings(max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(SCHEMAS, KINDS, st.lists(VALUES, max_size=6), st.booleans())
    def check(schema, kind, values, open_objects):
        counts.update(check_sound(schema | kind, [*SAMPLES, *values], open_objects))

    check()
    # Refusing every schema, or every value, would be sound too.
    assert counts["refused"] <= 3 and counts["compiled"] >= 36, counts
    assert counts["accepted"] > 0.9 * counts["valid"], counts
