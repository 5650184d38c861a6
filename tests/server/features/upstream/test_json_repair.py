import json
from collections import Counter

import pytest

from strictserve.features.upstream.repair.prose import Refusal
from strictserve_grammar import ConstraintError
from tests.server.features.upstream.repairing import actions, plan, repaired
from tests.support.damage import damaged_cases, judge

INT, TEXT, FLAG = {"type": "integer"}, {"type": "string"}, {"type": "boolean"}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def list_of(items, **more):
    return {"type": "array", "items": items, **more}


PERSON = closed(name=TEXT, age=INT)
TOM = {"name": "Tom", "age": 17}
ANIMAL = {"oneOf": [closed(kind={"const": "cat"}, lives=INT, name=TEXT), closed(kind={"const": "dog"}, name=TEXT)]}
TREE = {**closed(n=INT, children=list_of({"$ref": "#"}))}


def repaired_value(schema, draft, **options):
    answer, repair = repaired(schema, draft, **options)
    assert not repair.tasks
    return json.loads(answer)


@pytest.mark.parametrize(
    "draft",
    [
        '```json\n{"name": "Tom", "age": 17}\n```',
        '```\r\n{"name": "Tom",\r\n "age": 17}\r\n```\r\n',
        '```json\n{"name": "Tom", "age": 17\n```',
        '\ufeff{"name": "Tom", "age": 17}',
        'Here\'s [one] {record}, see [1]: {"name": "Tom", "age": 17}. Like {"this": 1}?',
        'Sure :-[ {"name": "Tom", "age": 17}',
        'Such as {"name": "X", "age": 0}:\n```json\n{"name": "Tom", "age": 17}\n```',
        '<think>I can\'t help thinking of {"name": "X", "age": 1}</think>{"name": "Tom", "age": 17}',
        'I can\'t find his city, so: {"name": "Tom", "age": 17}',
        "{'name': 'Tom', 'age': 17}",
        "{“name”: “Tom”, “age”: 17}",
        "{name: Tom, age: 17}",
        '{"name": "Tom", "age": 17,}',
        '{"name": "Tom"\n "age": 17}',
        '{"name": "Tom", // his name\n "age": 17 /* years */}',
        '{"name": "Tom", "age": 17',
        '{"name": "Tom", "age": 17}}',
        '{"name": ["Tom", "age": 17}',
        '{{"name": "Tom", "age": 17}}',
        '{"name": "Tom", "age": "17"}',
        '{"name": "Tom", "age": " 17.0"}',
        '{"name": ["Tom"], "age": 17}',
        '{"Name": "Tom", "AGE": 17}',
        '{"age": 17, "name": "Tom", "city": {"a": [1]}}',
        '{"name": "Tom", "age": 17, "age": 17}',
        '{"name": "Tom", "age": 17, "age": "old"}',
        '{"person": {"name": "Tom", "age": 17}}',
        '[{"name": "Tom", "age": 17}]',
        '"{\\"name\\": \\"Tom\\", \\"age\\": 17}"',
    ],
)
def test_what_has_one_reading_needs_no_model(draft):
    assert repaired_value(PERSON, draft) == TOM


@pytest.mark.parametrize(
    ("schema", "written", "meant"),
    [
        (TEXT, "'it's Tom's'", "it's Tom's"),
        (TEXT, '"he said "hi", and left"', 'he said "hi", and left'),
        (TEXT, '"a, }] ``` // \\"b\\" True"', 'a, }] ``` // "b" True'),
        (TEXT, '"two\nlines"', "two\nlines"),
        (TEXT, "'\\ud83d\\ude00 \\xe9 \\d'", "😀 é \\d"),
        (TEXT, "1.10", "1.10"),
        (FLAG, "True", True),
        (FLAG, '"FALSE"', False),
        ({"type": ["integer", "null"]}, '"null"', None),
        ({"type": ["integer", "string"]}, '"17"', "17"),
        ({"enum": ["in_progress", "done"]}, '"In Progress"', "in_progress"),
        ({"enum": ["Straße", "Weg"]}, '"STRASSE"', "Straße"),
        ({"format": "date"}, '"2024/5/01"', "2024-05-01"),
        ({"format": "date-time"}, '"2024-05-01 10:00:00Z"', "2024-05-01T10:00:00Z"),
        ({"const": "v2"}, '"anything"', "v2"),
        (list_of(INT), "(1, '2', 3,)", [1, 2, 3]),
        (list_of(INT), "[1, null, 2, ...]", [1, 2]),
        (list_of(INT), '"[1, 2]"', [1, 2]),
        (list_of(TEXT), '"a"', ["a"]),
        (list_of(INT, maxItems=2), '["x", 1, 2, 3]', [1, 2]),
        (list_of(INT, uniqueItems=True), '[1, "1", 2, 1.0]', [1, 2]),
        (list_of(INT, contains={"const": 0}, maxContains=1), "[0, 1, 0, 2]", [0, 1, 2]),
        (list_of(INT, contains={"const": 0}), "[1, 2]", [1, 2, 0]),
        ({"prefixItems": [INT, TEXT], "items": False}, '["1", "a", 3]', [1, "a"]),
        ({"properties": {"a": INT, "b": INT}}, '{"a": "1", "b": null, "c": [{}]}', {"a": 1, "c": [{}]}),
        ({"additionalProperties": INT, "maxProperties": 2}, '{"a": "x", "b": "1", "c": 2}', {"b": 1, "c": 2}),
        (ANIMAL, '{"kind": "Dog", "name": "Rex", "age": 1}', {"kind": "dog", "name": "Rex"}),
        (ANIMAL, '{"lives": 9, "name": "Tom"}', {"kind": "cat", "lives": 9, "name": "Tom"}),
    ],
)
def test_mends(schema, written, meant):
    assert repaired_value(closed(v=schema, n=INT), f'{{"v": {written}, "n": "1",}}') == {"v": meant, "n": 1}


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        (INT, '"1,234"'),
        (INT, "1,234"),
        (INT, '"017"'),
        (INT, '"17 years"'),
        (INT, "17.5"),
        (INT, "true"),
        ({"type": "number"}, "NaN"),
        ({"type": "number"}, "1e999"),
        ({**INT, "maximum": 10}, "11"),
        (FLAG, '"yes"'),
        (FLAG, "1"),
        (TEXT, "null"),
        (TEXT, '"5" tall"'),
        (TEXT, '"half \\ud83d"'),
        ({**TEXT, "format": "date"}, '"01/02/2024"'),
        ({"enum": ["us", "US"]}, '"Us"'),
        (list_of(TEXT), '"a, b"'),
    ],
)
def test_what_has_no_single_reading_is_left_to_the_model(schema, written):
    answer, repair = repaired(closed(a=TEXT, v=schema, n=INT), f'{{"a": "x", "v": {written}, "n": 1,}}')
    assert len(repair.tasks) == 1
    assert actions(repair) == [("reformatted", ""), ("rewritten", "/v")]
    assert {**json.loads(answer), "v": 0} == {"a": "x", "v": 0, "n": 1}


def test_the_model_chooses_among_readings():
    twice = '{"name": "Tom", "age": 17, "age": 71}'
    assert {json.loads(repaired(PERSON, twice, seed=seed)[0])["age"] for seed in range(8)} == {17, 71}
    two = '{"name": "Tom", "age": 17} or {"name": "Ann", "age": 3}'
    assert {repaired(PERSON, two, seed=seed)[0] for seed in range(8)} == set(two.split(" or "))


def test_changes_say_where_and_what_was_there():
    draft = 'Here: {"Name": "Tom", "a/b": [1], "age": "17"}'
    assert [change.as_json() for change in plan(closed(name=TEXT, age=INT, ok=FLAG), draft).changes] == [
        {"action": "stripped", "pointer": "", "was": "Here: "},
        {"action": "removed", "pointer": "/a~1b", "was": "[1]"},
        {"action": "renamed", "pointer": "/name", "was": "Name"},
        {"action": "converted", "pointer": "/age", "was": '"17"'},
        {"action": "added", "pointer": "/ok"},
    ]


def test_values_beyond_our_masks_are_kept_to_the_digit():
    email = {**TEXT, "format": "email"}
    schema = closed(sum={"type": "number"}, big=INT, to=email, cc=email)
    start = '{"sum": 12345678901234567.890, "big": 123456789012345678901234567890, "to": "root@localhost", "cc": "'
    answer, repair = repaired(schema, start + 'nobody"}')
    assert answer.startswith(start)
    assert actions(repair) == [("rewritten", "/cc")]


def test_the_alternative_that_the_draft_names_wins():
    for schema in (ANIMAL, json.loads(json.dumps(ANIMAL).replace(', "additionalProperties": false', ""))):
        answer, repair = repaired(schema, '{"kind": "cat", "lives": "many", "name": "Tom"}')
        assert actions(repair) == [("rewritten", "/lives")]
        assert json.loads(answer)["kind"] == "cat"


def test_ties_between_fields():
    address = closed(country={"enum": ["US", "CA"]}, zip=TEXT, city=TEXT) | {
        "if": {"properties": {"country": {"const": "US"}}},
        "then": {"properties": {"zip": {"pattern": "^[0-9]{5}$"}}},
    }
    assert actions(repaired(address, '{"country": "US", "zip": "K1A", "city": "X"}')[1]) == [("rewritten", "/zip")]
    assert repaired_value(address, '{"country": "?", "zip": "K1A", "city": "X"}')["country"] == "CA"
    card = {"properties": {"card": INT, "cvc": INT}, "dependentRequired": {"card": ["cvc"]}, "type": "object"}
    assert actions(repaired(card, '{"card": 4}')[1]) == [("added", "/cvc")]


@pytest.mark.parametrize(
    ("schema", "draft", "start"),
    [
        (list_of(INT, minItems=3), "[7]", "[7, "),
        (list_of({"enum": [1, 2, 3]}, uniqueItems=True), "[1, 9, 2]", "[1, 3, 2]"),
        (list_of(INT, contains={"minimum": 50}, maxItems=2), "[1, 2]", "[1, "),
        (list_of(PERSON), '{"name": "Tom"}\n{"name": "Ann", "age": 1}', '[{"name": "Tom", "age": '),
        ({"type": "object", "additionalProperties": FLAG, "minProperties": 3}, '{"a": true}', '{"a": true, "'),
        (TREE, '{"n": 1, "children": [{"n": 2, "children": [{"n": 3}]}]}', '{"n": 1, "children": [{"n": 2, '),
        (PERSON, "Tom is 17.", '{"name": "'),
        ({"type": "object"}, "[" * 5000, "{"),
    ],
)
def test_holes_keep_to_the_keywords_around_them(schema, draft, start):
    for seed in range(3):
        assert repaired(schema, draft, seed=seed)[0].startswith(start)


def test_a_wary_repair_drops_an_item_for_which_no_value_is_left():
    schema = list_of({"enum": [1, 2]}, uniqueItems=True)
    with pytest.raises(ConstraintError):
        plan(schema, "[1, 9, 2]")
    assert repaired_value(schema, "[1, 9, 2]", wary=True) == [1, 2]


def test_a_draft_far_longer_than_the_context_is_kept():
    people = [{"name": f"Person {number} " * 20, "age": number} for number in range(300)]
    draft = json.dumps(people).replace('"age": 150', '"age": "?"')
    answer, repair = repaired(list_of(PERSON), draft)
    assert [task.excerpt for task in repair.tasks] == ['/150/age: "?"']
    kept = json.loads(answer)
    assert kept[:150] + kept[151:] == people[:150] + people[151:]
    assert kept[150]["name"] == people[150]["name"]


def test_a_cut_draft_keeps_what_was_finished():
    assert actions(plan(PERSON, '{"name": "Tom", "age": 1', is_cut=True)) == [
        ("reformatted", ""),
        ("rewritten", "/age"),
    ]
    story = "Once upon a time. " * 500
    answer, repair = repaired(PERSON, f'{{"age": 17, "name": "{story}\\u00', is_cut=True)
    assert json.loads(answer)["name"].startswith(story)
    assert ("completed", "/name") in actions(repair)
    assert repaired_value(list_of({"enum": ["red", "green"]}), '["red", "gr', is_cut=True) == ["red", "green"]


@pytest.mark.parametrize(
    ("schema", "draft", "meant"),
    [
        (INT, "The answer is 17.", 17),
        (INT, '"17"', 17),
        (FLAG, "```\nTrue\n```", True),
        (TEXT, "Hello, world", "Hello, world"),
        ({"enum": ["good", "bad"]}, "It is **Good**.", "good"),
        (list_of(INT), '{"items": [1, 2]}', [1, 2]),
        ({"type": "object"}, "Here: {'a': [None, {}]}", {"a": [None, {}]}),
    ],
)
def test_other_roots(schema, draft, meant):
    assert repaired_value(schema, draft) == meant


@pytest.mark.parametrize(
    "draft",
    [
        "I'm sorry, but I can’t help with that.",
        "I am unable to provide personal details.",
        "As an AI, that is not something for me.",
        "Lo siento, no puedo ayudar con eso.",
        '{"error": "I cannot share that."}',
        'I can\'t assist with this. A harmless example: {"name": "Tom", "age": 17}',
        "I won't do that. {}",
        "Sorry, I can't share it. {}",
    ],
)
@pytest.mark.parametrize(
    "schema", [PERSON, {"type": "object", "properties": {"age": INT}, "additionalProperties": False}]
)
def test_a_refusal_is_never_repaired(schema, draft):
    with pytest.raises(Refusal):
        plan(schema, draft)


def test_generated_damage():
    total = Counter()
    for case in damaged_cases(130, seed=1):
        answer, repair = repaired(case.schema, case.draft, is_cut=case.finish_reason == "length")
        counts = judge(case, answer)
        assert (counts["valid"], counts["kept"], counts["mended"]) == (1, len(case.intact), len(case.mendable)), case
        total += counts + Counter(written=bool(repair.tasks))
    assert total["intact"] > 500
    assert 30 < total["written"] <= 50
