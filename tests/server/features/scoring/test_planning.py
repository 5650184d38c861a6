"""Which fields are scored, and which combination wins, with no engine."""

import itertools
import json
import math
import random

import jsonschema
import pytest

from strictserve.core.limits import MAX_CANDIDATES, MAX_FIELDS
from strictserve.features.scoring.planning import Planner, Unscorable
from strictserve.features.scoring.trie import Trie
from strictserve_grammar import Compiler
from tests.support.calls import closed
from tests.support.models import MODEL

BOOLEAN, TEXT = {"type": "boolean"}, {"type": "string"}


@pytest.fixture(scope="module")
def compiler():
    return Compiler.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def planner(compiler):
    return Planner(compiler.vocabulary)


def fields_of(planner, schema):
    return {field.pointer: set(field.candidates) for field in planner.fields(json.dumps(schema))}


def texts(*values):
    return {json.dumps(value, ensure_ascii=False) for value in values}


def rest_of(planner, schema, favourites):
    logprobs = {
        field.path: {text: -float(text not in texts(favourites.get(field.pointer))) for text in field.candidates}
        for field in planner.fields(json.dumps(schema))
    }
    return planner.rest(json.dumps(schema), logprobs, False, False)


def test_closed_fields_are_found_and_open_ones_are_left(planner):
    anything = [1, True, None, "1", 2.5, [1, {"é": []}], {"a": 1}, {}]
    schema = closed(
        mixed={"enum": anything},
        shapes={"$ref": "#/$defs/shapes"},
        fixed={"const": {"v": 1}},
        maybe={"anyOf": [{"enum": ["x", "y"]}, {"type": "null"}]},
        stars={"type": "integer", "minimum": 0, "exclusiveMaximum": 7, "multipleOf": 3},
        inner=closed(**{"a/b~": {"type": ["boolean", "null"]}, "note": TEXT, "one": {"const": 1}}),
        year={"type": "integer", "minimum": 1000, "maximum": 3000},
        share={"type": "number", "minimum": 0, "maximum": 1},
        flags={"type": "array", "items": BOOLEAN},
        again={"anyOf": [{"$ref": "#"}, {"type": "null"}]},
    ) | {"$defs": {"shapes": {"enum": [{"a": 1}, {"a": 2}]}}}
    assert fields_of(planner, schema) == {
        "/mixed": texts(*anything),
        "/shapes": texts({"a": 1}, {"a": 2}),
        "/fixed": texts({"v": 1}),
        "/maybe": texts("x", "y", None),
        "/stars": texts(0, 3, 6),
        "/inner/a~1b~0": texts(True, False, None),
        "/inner/one": texts(1),
    }


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (closed(name=TEXT), "nothing to score"),
        ({"type": "object"}, "nothing to score"),
        (closed(**{f"f{n}": BOOLEAN for n in range(MAX_FIELDS + 1)}), f"more than {MAX_FIELDS} fields"),
        (closed(city={"enum": list(range(MAX_CANDIDATES + 1))}), f"/city has {MAX_CANDIDATES + 1} candidates"),
        (closed(**{f"f{n}": {"enum": list(range(1000))} for n in range(21)}), "21000 candidates in all"),
        (closed(**{"k" * 2000: {"enum": list(range(1000))}}), "characters"),
    ],
)
def test_a_refusal_says_which_limit(planner, schema, cause):
    with pytest.raises(Unscorable, match=cause):
        planner.fields(json.dumps(schema))


def test_fields_that_references_multiply_are_not_all_counted(planner):
    levels = {f"d{n}": closed(a={"$ref": f"#/$defs/d{n + 1}"}, b={"$ref": f"#/$defs/d{n + 1}"}) for n in range(40)}
    with pytest.raises(Unscorable, match="fields"):
        planner.fields(json.dumps({"$ref": "#/$defs/d0", "$defs": levels | {"d40": BOOLEAN}}))


DOMAINS = {"a": ["x", "y", "z"], "b": [True, False], "c": [1, 2, 3]}


def random_tie(dice):
    def condition():
        name = dice.choice(list(DOMAINS))
        values = dice.sample(DOMAINS[name], dice.randint(1, len(DOMAINS[name]) - 1))
        return {"properties": {name: {"enum": values}}}

    return dice.choice(
        [
            {"if": condition(), "then": condition(), "else": condition()},
            {"not": {"allOf": [condition(), condition()]}},
            {"anyOf": [condition(), condition()]},
            {"oneOf": [condition(), {"allOf": [condition(), condition()]}]},
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_tied_fields_get_the_likeliest_valid_combination(planner, seed):
    dice = random.Random(seed)
    every = [dict(zip(DOMAINS, values, strict=True)) for values in itertools.product(*DOMAINS.values())]
    valid = []
    while not valid:
        tied = closed(**{name: {"enum": values} for name, values in DOMAINS.items()})
        tied["allOf"] = [random_tie(dice), random_tie(dice)]
        valid = list(filter(jsonschema.Draft202012Validator(tied).is_valid, every))
    logprobs = {("in", name): {text: -5 * dice.random() for text in sorted(texts(*DOMAINS[name]))} for name in DOMAINS}
    best = max(valid, key=lambda each: sum(logprobs["in", name][json.dumps(each[name])] for name in each))
    assert planner.rest(json.dumps(closed(**{"in": tied})), logprobs, False, False).answer == json.dumps({"in": best})


def test_an_optional_field_is_written_where_there_is_room(planner):
    schema = {"type": "object", "properties": {"a": BOOLEAN, "b": BOOLEAN}}
    assert rest_of(planner, schema, {"/a": True, "/b": False}).answer == '{"a": true, "b": false}'
    assert len(json.loads(rest_of(planner, schema | {"maxProperties": 1}, {}).answer)) == 1


def test_open_fields_stay_open_within_the_scored_alternative(planner, compiler):
    from tests.support.models import tokenizer

    call = {"anyOf": [closed(tool={"const": "a"}, text=TEXT, loud=BOOLEAN), closed(tool={"const": "b"}, n=BOOLEAN)]}
    schema = closed(call=call, extra={"anyOf": [closed(ok=BOOLEAN), {"type": "null"}]})
    favourites = {"/call/tool": "a", "/call/loud": False, "/call/n": True, "/extra/ok": True}
    grammar = compiler.load(rest_of(planner, schema, favourites).compiled.grammar)

    def allows(call, extra):
        text = json.dumps({"call": call, "extra": extra})
        return all(map(grammar.matcher().advance, [*tokenizer().encode(text), tokenizer().eos_token_id]))

    chosen = {"tool": "a", "text": "anything", "loud": False}
    assert allows(chosen, None)
    assert allows(chosen, {"ok": True})
    assert not allows(chosen, {"ok": False})
    assert not allows(chosen | {"loud": True}, None)
    assert not allows({"tool": "b", "n": True}, None)


def test_paths_that_are_equal_or_start_one_another_still_sum_to_one():
    trie = Trie([[5, 6], [5, 6, 7], [5, 8], [5, 8]], end_token=0)
    assert [(fork.prefix, list(fork.ways)) for fork in trie.forks] == [((5,), [6, 8]), ((5, 6), [0, 7])]
    logprobs = trie.logprobs([[0, math.log(4)], [math.log(3), 0]])
    assert list(map(math.exp, logprobs)) == pytest.approx([0.15, 0.05, 0.4, 0.4])


@pytest.mark.parametrize(
    ("reference", "name"), [("#/$defs/size", {}), ("#size", {"$anchor": "size"}), ("urn:size", {"$id": "urn:size"})]
)
def test_an_enum_of_objects_is_one_field_however_it_is_referred_to(planner, reference, name):
    sizes = [{"w": 1, "h": 2}, {"w": 2, "h": 1}]
    schema = closed(size={"$ref": reference}) | {"$defs": {"size": {"enum": sizes, **name}}}
    (field,) = planner.fields(json.dumps(schema))
    assert (field.pointer, [json.loads(each) for each in field.candidates]) == ("/size", sizes)
