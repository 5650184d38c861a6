import pytest

from strictserve_grammar import ConstraintError
from tests.grammar.matchers.walking import after, allowed_texts, compiler, takes

UNIQUE = {"type": "array", "uniqueItems": True}


@pytest.mark.parametrize("schema", [{}, {"uniqueItems": True}], ids=["keys alone", "beside unique items"])
@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ('{"a": 1, "a": 2}', False),
        ('{"": 1, "": 2}', False),
        ('{"a\\"": 1, "a\\"": 2}', False),
        ('{"a": {"b": [1, "x"]}, "a": 2}', False),
        ('[{"é": 1, "é": 2}]', False),
        ('{"a": 1, "ab": 2, "a\\"": 3, "a\\\\": 4}', True),
        ('{"a": {"a": "a"}, "b": ["b", "a"], "c": "\\", \\"a"}', True),
    ],
)
def test_keys_do_not_repeat(schema, text, is_valid):
    assert takes(schema, text) == is_valid


def test_only_the_tokens_that_repeat_a_key_are_masked():
    lost = allowed_texts(after({}, '{"z": 1, "')) - allowed_texts(after({}, '{"a": 1, "'))
    assert lost == {'a"', 'a":'}
    assert allowed_texts(after({}, '{"z": 1')) - allowed_texts(after({}, '{"a": 1')) == {', "a"', ', "a": 1'}
    assert '{"a": 1, "a"' not in allowed_texts(after({}, ""))


def test_a_finite_set_of_keys_runs_out():
    schema = {"propertyNames": {"pattern": "^[a-j][0-9]$"}}
    keys = [f'"{letter}{digit}": 0' for letter in "abcdefghij" for digit in range(10)]
    assert after(schema, "{" + ", ".join(keys[:10]) + ', "a') is None
    assert takes(schema, "{" + ", ".join(keys) + "}")
    assert after(schema, "{" + ", ".join(keys) + ",") is None


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("[1, 1.0]", False),
        ("[100, 1e2]", False),
        ("[0.1, 0.10000000000000000001]", False),
        ('["a", "b", "a"]', False),
        ('[{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}]', False),
        ("[[], []]", False),
        ("[null, null]", False),
        ('[1, true, "1", [1], {"1": 1}, 0, false, null, 10, 1.5]', True),
        ("[[1, 2], [2, 1], [1, 1], [1], [[1]]]", True),
        ('[{"a": 1, "b": 2}, {"a": 2, "b": 1}, {"a": 1}]', True),
        ("[9007199254740992, 9007199254740993]", True),
    ],
)
def test_items_are_compared_as_json_values(text, is_valid):
    assert takes(UNIQUE, text) == is_valid


def test_a_finite_set_of_items_runs_out():
    schema = UNIQUE | {"items": {"enum": ["red", "green", "grey"]}}
    assert allowed_texts(after(schema, '["red", "green", "')) == {"g"}
    assert allowed_texts(after(schema, '["red", "green", "gre')) == {"y"}
    assert allowed_texts(after(schema, '["red", "green", "grey"')) == {"]"}


def test_an_object_is_steered_before_it_can_only_repeat():
    flags = {"properties": {"a": {"type": "boolean"}, "b": {"type": "boolean"}}, "required": ["a", "b"]}
    schema = UNIQUE | {"items": flags | {"type": "object", "additionalProperties": False}}
    matcher = after(schema, '[{"a": true, "b": true}, {"a": true, "b": false}, {"a": ', open_objects=False)
    assert allowed_texts(matcher) == {"f", "false"}


def test_an_item_leaves_what_a_later_one_needs():
    schema = UNIQUE | {"prefixItems": [{"enum": ["a", "b"]}, {"const": "a"}], "minItems": 2}
    assert after(schema, '["a') is None
    assert takes(schema, '["b", "a"]')


def test_a_repeat_rules_out_only_the_unique_alternative():
    schema = {"anyOf": [UNIQUE, {"type": "array", "items": {"type": "integer"}}]}
    assert takes(schema, "[1, 1, 2]") and takes(schema, '[1, "a"]')
    assert after(schema, '[1, 1, "') is None


def test_too_few_values_are_refused_or_avoided():
    impossible = UNIQUE | {"items": {"type": "boolean"}, "minItems": 3}
    with pytest.raises(ConstraintError, match="distinct"):
        compiler().json_schema(impossible)
    schema = {"properties": {"a": impossible}, "additionalProperties": False}
    assert takes(schema, "{}") and after(schema, '{"') is None


def test_a_copy_has_its_own_memory():
    for schema, start in (({}, '{"a": 1, "'), (UNIQUE, '["a", "')):
        matcher = after(schema, start)
        before, twin = allowed_texts(matcher), matcher.copy()
        assert twin.advance(compiler().vocabulary.pieces.index(b"a")) and '"' not in allowed_texts(twin)
        assert allowed_texts(matcher) == before


def test_a_long_array_of_unique_numbers_gets_through():
    assert takes(UNIQUE | {"items": {"type": "integer"}}, str(list(range(120))))


def test_text_stays_free_while_other_items_are_running_out():
    schema = UNIQUE | {"prefixItems": [{}, {}], "items": {"type": "boolean"}}
    assert allowed_texts(after(schema, '["a", "b')) >= allowed_texts(after({"maxItems": 2}, '["a", "b')) - {'", "'}
    keys = {"propertyNames": {"pattern": "^(a|x.*)$"}, "patternProperties": {"^a$": {"type": "null"}}}
    assert {"b", "é", "red", "{"} <= allowed_texts(after(keys, '{"a": null, "x'))
