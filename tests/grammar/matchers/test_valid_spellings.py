"""Any valid value, in any spelling and in the tokenizer's own tokens, passes the masks and agrees with every jump."""

import json
from dataclasses import asdict
from decimal import Decimal
from functools import cache
from itertools import permutations
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from strictserve_grammar import Compiler
from strictserve_grammar.analysis import JSON_TYPES, KeyedSyntax
from strictserve_grammar.base.bitmasks import allows
from tests.grammar.matchers import walking
from tests.grammar.support import accepts_text, default_compiler, record

STRING, INTEGER, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}
LAYOUTS = [{}, {"separators": (",", ":")}, *({"indent": width} for width in (1, 2, 4, "\t"))]
STEP = {
    "anyOf": [
        record(file=STRING, id=INTEGER, op={"const": "archive"}),
        record(id=INTEGER, op={"const": "delete"}, path=STRING),
        record(op={"enum": ["copy", "move"]}, source=STRING, target=STRING),
    ]
}


class Numeral(str):
    """A number as it is to be written."""


@st.composite
def with_exponent(draw, numbers, is_integer=False):
    """The number with its point moved, and an exponent that moves it back."""
    number = Decimal(repr(value := draw(numbers))).normalize()
    shift = draw(st.integers(0 if is_integer else -3, 16))
    exponent = number.adjusted() - shift
    mantissa = f"{number.scaleb(-exponent):f}"
    if draw(st.booleans()) or abs(exponent) > 280 or (is_integer and ("." in mantissa or exponent < 1 or not value)):
        return Numeral(repr(value))
    sign = "-" if exponent < 0 else draw(st.sampled_from(["", "+"]))
    return Numeral(f"{mantissa}{draw(st.sampled_from('eE'))}{sign}{abs(exponent):0{draw(st.integers(1, 3))}}")


def floats(**bounds):
    return st.floats(allow_nan=False, allow_infinity=False, **bounds)


ROUND_INTEGERS = st.builds(lambda digits, zeros: digits * 10**zeros, st.integers(-999, 999), st.integers(0, 30))
WORDS = st.sampled_from(["rice", "New York", "é", "", "a,b", "12"])
STEPS = st.sampled_from(
    [
        {"file": "a.txt", "id": 1, "op": "archive"},
        {"op": "archive", "file": "a.txt", "id": 1},
        {"id": 1, "op": "archive", "file": "a.txt"},
        {"op": "delete", "id": 2, "path": "b"},
        {"op": "move", "source": "a", "target": "b"},
    ]
)
SCALARS = st.none() | st.booleans() | WORDS | with_exponent(floats())
FIELDS = [
    (NUMBER, with_exponent(floats())),
    (NUMBER | {"minimum": 0, "maximum": 1}, with_exponent(floats(min_value=0, max_value=1).map(abs))),
    (
        NUMBER | {"exclusiveMinimum": 0.25, "maximum": 99999.99},
        with_exponent(floats(min_value=0.3, max_value=99999.99)),
    ),
    (INTEGER, with_exponent(ROUND_INTEGERS, is_integer=True)),
    (INTEGER, st.integers(-(10**308) + 1, 10**308 - 1)),
    (INTEGER | {"minimum": 0, "maximum": 2**256 - 1}, st.integers(2**255, 2**256 - 1)),
    (INTEGER | {"minimum": 20, "maximum": 65535}, with_exponent(st.integers(1, 655).map(lambda n: 100 * n), True)),
    (STEP, STEPS),
    ({"type": ["string", "null"]}, st.none() | WORDS),
    ({"type": "boolean"}, st.booleans()),
    (
        {},
        st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner), max_leaves=5),
    ),
]


def dumps(value, layout):
    numerals = []

    def marked(value):
        if isinstance(value, Numeral):
            numerals.append(value)
            return "\0"
        if isinstance(value, dict):
            return {key: marked(each) for key, each in value.items()}
        return list(map(marked, value)) if isinstance(value, list) else value

    parts = json.dumps(marked(value), ensure_ascii=False, **layout).split(r'"\u0000"')
    return "".join(part + numeral for part, numeral in zip(parts, [*numerals, ""], strict=True))


@cache
def compiler_for(model):
    return Compiler.from_pretrained(model) if model else default_compiler()


def check(schema, text, is_embedded, model=None):
    compiler = compiler_for(model)
    Draft202012Validator(schema).validate(json.loads(text))
    if is_embedded:
        grammar, text = compiler.template("Call: {x}\nDone", {"x": {"json": schema}}, "any"), f"Call: {text}\nDone"
    else:
        grammar = compiler.json_schema(schema, spelling="any")
    vocabulary, matcher = compiler.vocabulary, grammar.matcher()
    tokens = [*vocabulary.encode(text.encode()), vocabulary.end_tokens[0]]
    for place, token in enumerate(tokens):
        forced, written = matcher.forced_tokens(), b"".join(map(vocabulary.token_bytes, tokens[:place]))
        assert forced == tokens[place : place + len(forced)], written
        assert allows(matcher.mask(), token) and matcher.advance(token), written


# SmolLM2's tokenizer leaves an indent whole before a digit. GPT-2's never does, and has tokens of several digits.
@pytest.mark.parametrize("model", [None, "openai-community/gpt2"])
@settings(max_examples=70, derandomize=True, deadline=None, database=None)
@given(st.data(), st.sampled_from(FIELDS), st.sampled_from(LAYOUTS), st.booleans())
def test_any_valid_value_passes_and_agrees_with_every_jump(model, data, field, layout, is_embedded):
    schema, values = field
    value = {"one": data.draw(values), "many": data.draw(st.lists(values, max_size=2))}
    check(record(one=schema, many={"type": "array", "items": schema}), dumps(value, layout), is_embedded, model)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (NUMBER, "47e-6"),
        (NUMBER, "0.5e-4"),
        (NUMBER, "1.7976931348623157e308"),
        (NUMBER | {"exclusiveMinimum": 0}, "5e-324"),
        (INTEGER, "5e6"),
        (INTEGER, "-0"),
        (INTEGER, "16180339887498948482045"),
        ({"type": "object"}, json.dumps({"pack": ["rice", "oil", 2, True, {}]}, indent=2)),
    ],
)
@pytest.mark.parametrize("is_embedded", [False, True])
def test_values_that_masks_once_changed(schema, text, is_embedded):
    check(schema, text, is_embedded)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (NUMBER, "18e307"),
        (NUMBER, "1.8e308"),
        (NUMBER | {"maximum": 100}, "10001e-2"),
        (NUMBER | {"exclusiveMinimum": 0}, "0.1e-323"),
        (NUMBER | {"exclusiveMinimum": 0}, "0e5"),
        (INTEGER, "5e-1"),
        (INTEGER, "3.7"),
        (INTEGER, "9" * 309),
        (INTEGER | {"maximum": 65535}, "66e3"),
        (INTEGER | {"$schema": "http://json-schema.org/draft-04/schema#"}, "5e6"),
    ],
)
def test_other_numbers_are_refused(schema, text):
    assert not accepts_text(default_compiler().json_schema(schema, spelling="any"), text.encode())


def test_a_small_range_still_forces_what_follows_it():
    matcher = default_compiler().json_schema(record(n=INTEGER | {"minimum": 0, "maximum": 9}), spelling="any").matcher()
    encode = default_compiler().vocabulary.encode
    assert all(map(matcher.advance, encode(b'{"n": 4'))) and matcher.forced_tokens()[:1] == encode(b"}")


def orders(schema, value):
    grammar = walking.compiler().json_schema(schema, spelling="any")
    texts = {"".join(keys): json.dumps({key: value[key] for key in keys}) for keys in permutations(value)}
    return {keys for keys, text in texts.items() if accepts_text(grammar, text.encode(), walking.compiler())}


def test_only_shared_keys_leave_the_schemas_order_and_only_to_come_earlier():
    first, second = record(a=STRING, b=STRING, t={"const": 1}), record(t={"const": 2}, x=STRING, y=STRING)
    assert orders({"anyOf": [first, second]}, {"a": "", "b": "", "t": 1}) == {"abt", "atb", "tab"}
    assert orders({"anyOf": [first, second]}, {"t": 2, "x": "", "y": ""}) == {"txy"}


def test_keys_that_all_branches_list_first_stay_first():
    schema = {"anyOf": [record(r=STRING, a=STRING, s=STRING), record(r=STRING, s=STRING, z=STRING)]}
    assert orders(schema, {"r": "", "a": "", "s": ""}) == {"ras", "rsa"}


def test_a_union_that_opens_with_its_tag_keeps_its_order():
    schema = {"anyOf": [record(t={"const": 1}, a=STRING, s=STRING), record(t={"const": 2}, s=STRING)]}
    assert orders(schema, {"t": 1, "a": "", "s": ""}) == {"tas"}


def test_a_key_that_one_branch_may_leave_out_chooses_no_branch():
    schema = {"anyOf": [record(a=STRING, k=STRING), record(b=STRING, k=STRING) | {"required": ["b"]}]}
    assert orders(schema, {"a": "", "k": ""}) == {"ak", "ka"}


@pytest.mark.parametrize("seed", range(12))
def test_walks_through_unions_end_valid_and_in_time(seed):
    random, branches = Random(seed), []
    for tag in range(3):
        names = random.sample(["a", "ab", "b", "name", "t"], random.randint(1, 4))
        members = {name: {"const": tag} if name == "t" else random.choice([INTEGER, NUMBER]) for name in names}
        extras = {"additionalProperties": random.random() < 0.2}
        branches.append(record(**members) | {"required": [name for name in names if random.random() < 0.8]} | extras)
    schema = {"type": "array", "items": {"anyOf": branches}, "minItems": 2, "uniqueItems": seed % 2 == 0}
    grammar = walking.compiler().json_schema(schema, spelling="any")
    for spare in (0, 10, 60):
        tokens = walking.walk(grammar.matcher(limit := grammar.min_tokens + spare), random, limit, jump=spare == 10)
        walking.check(schema, tokens)


def test_a_shared_key_opens_a_union_in_a_python_call_too():
    syntax = KeyedSyntax("", dict.fromkeys(JSON_TYPES, "="), ", ", ")", ")", '"', "", "python", python_literals=True)
    call = {
        "type": "keyed_arguments",
        "json_schema": record(step=STEP),
        "syntax": asdict(syntax),
        "types": {"step": ["object"]},
    }
    grammar = walking.compiler().structural_tag({"type": "structural_tag", "format": call}, spelling="any")
    for keys, passes in (("op file id", True), ("file id op", True), ("file op", False)):
        step = {key: {"op": "archive", "file": "a", "id": 1}[key] for key in keys.split()}
        assert accepts_text(grammar, f"step={step})".encode(), walking.compiler()) == passes
