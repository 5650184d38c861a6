"""`spelling="any"`: whatever valid text a model would write gets through, and all that gets through is valid."""

import json
import re
from itertools import permutations
from random import Random

import pytest

from strictserve_grammar import ConstraintError, MatcherInputs
from strictserve_grammar.analysis import is_closed
from tests.grammar.matchers.test_walks import random_schema
from tests.grammar.matchers.walking import allowed, check, compiler, pieces, text_of, walk
from tests.grammar.support import accepts_text, default_compiler, record

LAYOUTS = [{}, {"separators": (",", ":")}, *({"indent": width} for width in (1, 2, 3, 4, 8, "\t"))]
EVERY_LAYOUT = LAYOUTS + [{"indent": width} for width in (5, 6, 7)]
INDENTS = [*(" " * width for width in range(1, 9)), "\t"]
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
PEOPLE = record(people={"type": "array", "items": record(name=STRING, age=INTEGER)})


def spelled(schema, **options):
    return default_compiler().json_schema(schema, spelling="any", **options)


def takes(grammar, text):
    return accepts_text(grammar, text.encode())


def split_at_random(text, random):
    tokens, by_piece = [], compiler().vocabulary.index.by_piece
    while text:
        starts = [text[:end] for end in range(1, min(len(text), 16) + 1) if text[:end] in by_piece]
        piece = starts[-1] if random.random() < 0.7 else random.choice(starts)
        tokens.append(by_piece[piece][0])
        text = text[len(piece) :]
    return tokens


def with_optional_keys_moved(value, schema, random):
    if isinstance(value, dict) and "required" in schema:
        keys = [key for key in value if key in schema["required"]]
        for key in value:
            if key not in schema["required"]:
                keys.insert(random.randint(0, len(keys)), key)
        return {key: with_optional_keys_moved(value[key], schema["properties"].get(key, {}), random) for key in keys}
    return value


def generated(seed, embedded=False):
    random = Random(seed)
    schema = random_schema(random, random.randint(1, 3))
    try:
        if embedded:
            return random, schema, compiler().template("a{x},\n", {"x": {"json": schema}}, spelling="any")
        return random, schema, compiler().json_schema(schema, spelling="any", fence=seed % 3 == 0)
    except ConstraintError:
        return random, schema, None


def indented(value, unit, depth=0):
    """A pattern for the value's layout, with 0 for each key and scalar. A nested container may stay on one line."""
    if not isinstance(value, list | dict):
        return "0"
    (opener, closer), key = ("{}", "0: ") if isinstance(value, dict) else ("[]", "")
    items = [key + indented(item, unit, depth + 1) for item in (value.values() if key else value)]
    lines = ",".join(f"\n{unit * (depth + 1)}{item}" for item in items) + f"\n{unit * depth}" * bool(items)
    inline = "|" + re.escape(outline(json.dumps(value))) if depth else ""
    return f"(?:\\{opener}{lines}\\{closer}{inline})"


def outline(text):
    return re.sub(r'"(?:[^"\\]|\\.)*"|[-+.\w]+', "0", text)


def check_walk(schema, tokens, embedded):
    text = text_of(tokens)[1:-2] if embedded else re.sub(rb"\A```(json)?\n|\n+\Z", b"", text_of(tokens))
    check(schema, [pieces().index(bytes([byte])) for byte in text])
    value = json.loads(text)
    json.dumps(value, ensure_ascii=False).encode()  # Fails on a lone surrogate.

    written = outline(text.decode())
    assert written in {outline(json.dumps(value, **layout)) for layout in LAYOUTS[:2]} or any(
        re.fullmatch(indented(value, unit), written) for unit in INDENTS
    ), text


def walk_schema(seed, embedded):
    random, schema, grammar = generated(seed, embedded)
    if not grammar:
        return False
    for spare in (0, 3, 12, 40):
        limit = grammar.min_tokens + spare
        tokens = walk(grammar.matcher(limit), random, limit, jump=random.random() < 0.5)
        assert tokens is not None, schema
        check_walk(schema, tokens, embedded)
    for limit in (None, 100_000):
        if (tokens := walk(grammar.matcher(limit), random, 60, jump=random.random() < 0.5)) is not None:
            check_walk(schema, tokens, embedded)
    return True


def respell_schema(seed, embedded):
    """A value from a walk in the fixed spelling, in each other spelling and in random tokens."""
    random, schema, grammar = generated(seed, embedded)
    if not grammar:
        return False
    fixed = compiler().json_schema(schema)
    value = json.loads(text_of(walk(fixed.matcher(fixed.min_tokens + 25), random, 1000)))
    if not accepts_text(fixed, json.dumps(value, ensure_ascii=False).encode(), compiler()):
        return False  # Python spells some numbers in another way.
    for layout in random.sample(LAYOUTS, 3):
        text = json.dumps(with_optional_keys_moved(value, schema, random), ensure_ascii=random.random() < 0.5, **layout)
        tokens = split_at_random((f"a{text},\n" if embedded else text).encode(), random)
        matcher = grammar.matcher(random.choice([None, 100_000, 3 * len(text) + grammar.min_tokens + 60]))
        for place, token in enumerate([*tokens, compiler().vocabulary.end_tokens[0]]):
            assert token in allowed(matcher) and matcher.advance(token), (schema, text, text_of(tokens[: place + 1]))
    return True


@pytest.mark.parametrize("embedded", [False, True])
@pytest.mark.parametrize("first", range(0, 20, 10))
def test_walks_end_valid_in_time_and_in_one_layout(first, embedded):
    assert sum(walk_schema(seed, embedded) for seed in range(first, first + 10)) >= 5


@pytest.mark.parametrize("embedded", [False, True])
def test_a_valid_value_passes_in_every_spelling_and_any_tokens(embedded):
    assert sum(respell_schema(seed, embedded) for seed in range(100, 120)) >= 12


@pytest.mark.parametrize("layout", EVERY_LAYOUT, ids=str)
def test_layouts_hold_under_recursion(layout):
    value = {"a": [[], {}, [1.5, {"b": [None, "x, y: {"]}]], "": {"c": {"d": {"e": [True]}}}}
    assert takes(spelled({"type": "object"}), json.dumps(value, **layout))
    assert takes(default_compiler().json_schema({"type": "object"}), json.dumps(value, **layout)) == (not layout)


@pytest.mark.parametrize(
    "text",
    ['{"a":1, "b":2}', '{"a": 1,"b": 2}', "[\n  1,\n   2\n]", "[\n  1]", "[\n]", "[ 1]", "[1,\n  2\n]", " [1]", "[1]\n",
     "[\n         1\n]", '{\n  "a":1\n}', "[\n\n  1\n]", "```json\n[1]", r'"\ud83d"', r'"\ude00"', r'"\ud83d\u0041"',
     r'"\U00e9"', r'"\x41"', r'{"é": 1, "\u00E9": 2}', r'{"/": 1, "\/": 2}'],
)  # fmt: skip
def test_other_text_is_refused(text):
    assert not takes(spelled(True), text)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (STRING, [r"M\u00FCnchen \u00fcber \u003cb\u003e \uD83D\ude00 a\/b \u0022\u005c\u000A"], []),
        (STRING | {"maxLength": 4}, [r"caf\u00e9", r"\u00fcber", r"abc\ud83d\ude00"], [r"caf\u00e9s", r"a\u00fcber"]),
        (STRING | {"minLength": 2}, [r"\u00e9\u00e9"], [r"\u00e9", r"\ud83d\ude00"]),
        ({"enum": ["café", "cafe", "a/b"]}, [r"caf\u00e9", r"caf\u00E9", r"a\/b"], [r"caf\u00e8", r"caf\u001b"]),
        (STRING | {"pattern": "^.{1,9}$"}, [r"caf\u00e9", r"\u003c"], [r"a\u000a"]),
        (STRING | {"pattern": "^[a-zü]+$"}, [r"\u00fcber"], [r"\u00fdber", r"\u00fcB"]),
        (STRING | {"not": {"const": "é"}}, [r"\u00e9a"], [r"\u00e9"]),
        (STRING | {"format": "uri"}, [r"http:\/\/a.b\/c"], []),
    ],
)
def test_an_escape_counts_as_its_character(schema, good, bad):
    assert [text for text in good + bad if takes(spelled(schema), f'"{text}"')] == good


def test_escapes_do_not_hide_a_repeated_item():
    grammar = spelled({"type": "array", "uniqueItems": True})
    assert takes(grammar, r'["é","\u00e8"]') and not takes(grammar, r'["é","\u00e9"]')


def test_optional_keys_come_anywhere_and_required_ones_in_order():
    grammar = spelled({"properties": dict.fromkeys("abcd", INTEGER), "required": ["c", "a"]})
    for keys in permutations("abcd"):
        assert takes(grammar, json.dumps(dict.fromkeys(keys, 1))) == (keys.index("a") < keys.index("c"))
    assert not takes(grammar, '{"b": 1, "a": 1, "b": 1, "c": 1}') and not takes(grammar, '{"a": 1, "b": 1}')


@pytest.mark.parametrize("extras", [False, INTEGER])
@pytest.mark.parametrize("counts", [{}, {"minProperties": 3, "maxProperties": 5}])
def test_more_optional_keys_than_a_rule_has_bits(counts, extras):
    names = [f"a{number}" for number in range(70)]
    schema = {"type": "object", "properties": {name: {"const": 1} for name in names}, "required": ["a9"]}
    schema |= counts | {"additionalProperties": extras}
    grammar, random = compiler().json_schema(schema, spelling="any"), Random(0)
    for keys, valid in ((names[::-1], not counts), (["a60", "a9", "a6"], True), (["a6", "a9", "a6"], False)):
        text = "{" + ", ".join(f'"{key}": 1' for key in keys) + "}"
        assert accepts_text(grammar, text.encode(), compiler()) == valid
    for limit in (30, 120, 2000):
        check(schema, walk(grammar.matcher(limit), random, limit))


def test_empty_properties_make_a_map():
    schema = {"type": "object", "properties": {}}
    assert takes(spelled(schema), '{"a": 1}')
    assert not takes(spelled(schema | {"additionalProperties": False}), '{"a": 1}')
    assert not takes(default_compiler().json_schema(schema), '{"a": 1}')


def test_a_map_is_led_to_its_required_keys():
    schema = {"type": "object", "required": ["owner"]}
    assert takes(spelled(schema), '{"owner": 1, "a": 1}') and not takes(spelled(schema), '{"a": 1, "owner": 1}')
    listed = schema | {"properties": {"owner": INTEGER}, "additionalProperties": True}
    assert takes(spelled(listed), '{"a": 1, "owner": 1}')


def sampled_text(grammar, text):
    """The pieces that a model has to write itself."""
    vocabulary = default_compiler().vocabulary
    matcher, rest, sampled = grammar.matcher(), text.encode(), []
    while not matcher.finished:
        tokens = matcher.forced_tokens()
        if not tokens:
            tokens = vocabulary.encode(rest)[:1] or [vocabulary.end_tokens[0]]
            sampled.append(vocabulary.token_bytes(tokens[0]).decode())
        for token in tokens:
            assert matcher.advance(token) and rest.startswith(vocabulary.token_bytes(token))
            rest = rest[len(vocabulary.token_bytes(token)) :]
    assert not rest
    return sampled


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_jumps_go_on_in_each_layout(layout):
    grammar = spelled(record(ok={"type": "boolean"}, inner=record(größe={"const": "süß"}, kind={"const": "x"})))
    text = json.dumps({"ok": True, "inner": {"größe": "süß", "kind": "x"}}, ensure_ascii=False, **layout)
    assert "true" in "".join(sampled_text(grammar, text)[-3:])


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ('{\n  "a": ["x", "y"],\n  "b": [\n    1\n  ]\n}', True),
        ('[\n\t{"a": [1, {"b": 2}], "c": {}},\n\t{\n\t\t"a": [[]]\n\t}\n]', True),
        ('{\n  "a": ["x",\n    "y"]\n}', False),
        ('{\n  "a": [[\n      1\n    ]]\n}', False),
        ('{\n  "a": [1], "b": 2\n}', False),
    ],
)
def test_a_container_may_stay_on_one_line_of_an_indented_document(text, passes):
    assert takes(spelled(True), text) == passes


@pytest.mark.parametrize("opening", ["", "```\n", "```json\n"])
def test_a_fence_may_open_the_answer_and_none_closes_it(opening):
    text = opening + json.dumps({"people": [{"name": "Anna", "age": 3}]}, indent=2)
    assert "" not in sampled_text(spelled(PEOPLE, fence=True), text)
    assert not takes(spelled(PEOPLE, fence=True), text + "\n```")
    tag = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": PEOPLE, "fence": True}}
    assert takes(default_compiler().structural_tag(tag, spelling="any"), text)


@pytest.mark.parametrize("layout", LAYOUTS[:4], ids=str)
def test_a_budget_that_just_fits_steers_nothing(layout):
    vocabulary = default_compiler().vocabulary
    tokens = vocabulary.encode(json.dumps({"people": [{"name": "Anna", "age": 3}]}, **layout).encode())
    matcher = spelled(PEOPLE).matcher(len(tokens))
    assert matcher.validate([*tokens, vocabulary.end_tokens[0]]) == len(tokens) + 1


@pytest.mark.parametrize("seed", range(200, 212))
def test_rollback_restores_the_masks(seed):
    random, _, grammar = generated(seed)
    if grammar:
        limit = grammar.min_tokens + 20
        tokens = walk(grammar.matcher(limit), random, limit)
        matcher, masks = grammar.matcher(inputs=MatcherInputs(limit, max_rollback=limit)), []
        for place, token in enumerate(tokens):
            masks.append(allowed(matcher))
            assert matcher.copy().validate(tokens[place:]) == matcher.validate(tokens[place:]) == len(tokens) - place
            assert matcher.advance(token)
        for mask in reversed(masks):
            matcher.rollback(1)
            assert allowed(matcher) == mask


@pytest.mark.parametrize("options", [{"spelling": "loose"}, {"fence": True}])
def test_wrong_options_are_named(options):
    with pytest.raises(ValueError, match="spelling"):
        compiler().json_schema(True, **options)


def test_a_dependency_alone_closes_no_object():
    grammar = spelled({"dependentSchemas": {"a": {"properties": {"b": STRING}}}})
    assert takes(grammar, '{"a": 1}') and takes(grammar, '{"c": 1, "a": 1, "b": "x"}')
    assert not takes(grammar, '{"a": 1, "b": 1}')


@pytest.mark.parametrize(
    ("written", "likely"),
    [
        ("", '{"a": "'),
        ('{"a": "x', ""),
        ('{"a":"x"', ',"b":{"c":'),
        ('{\n\t"a": "x"', ',\n\t"b": {\n\t\t"c": '),
        ('{"d": "x", ', '"a": "'),
        ('{\n "b": {\n  "c": 1\n ', '},\n "d": "'),
        ('{"d": "x"', "}"),
    ],
)
@pytest.mark.parametrize("embedded", [False, True])
def test_likely_text_keeps_the_layout_and_the_order_of_keys(written, likely, embedded):
    schema = {"type": "object", "properties": {"a": STRING, "b": record(c=INTEGER), "d": STRING}}
    embedding = compiler().template("{x}.", {"x": {"json": schema}}, spelling="any")
    matcher = (embedding if embedded else compiler().json_schema(schema, spelling="any")).matcher()
    assert all(map(matcher.advance, compiler().vocabulary.encode(written.encode())))
    mask = allowed(matcher)
    assert matcher.likely_bytes() == likely.encode() and allowed(matcher.copy()) == mask


@pytest.mark.parametrize(
    ("value", "closed"),
    [
        (record(a={"enum": ["x", "y", None]}, b=INTEGER, c={"const": "é"}), True),
        ({"enum": ["café", "cafe"]}, False),
        ({"type": "array", "items": {"type": "boolean"}}, False),
        ({"type": "object", "properties": {"a": {"type": "boolean"}}}, False),
        (STRING, False),
    ],
)
def test_the_fixed_spelling_stays_only_where_it_cannot_mislead(value, closed):
    assert is_closed(compiler().schema_ir(record(value=value), spelling="any")) == closed


SHORT = record(a=STRING | {"maxLength": 3}, b={"enum": ["é", "a/b", 1]})


@pytest.mark.parametrize(("schema", "layout"), [(True, LAYOUTS[1]), (SHORT, LAYOUTS[0]), (SHORT, LAYOUTS[3])])
def test_a_mask_holds_just_the_tokens_whose_bytes_pass(schema, layout):
    byte_tokens = compiler().vocabulary.index.byte_tokens
    matcher = compiler().json_schema(schema, spelling="any").matcher()
    for byte in json.dumps({"a": "é\n😀", "b": "é"}, **layout).encode():
        spelt = ((token, [byte_tokens[one] for one in piece]) for token, piece in enumerate(pieces()) if piece)
        passing = [token for token, singles in spelt if matcher.validate(singles) == len(singles)]
        # One token may hold the whole escape of a right character, even where a lone backslash is closed.
        assert [token for token in allowed(matcher) if token in passing or b"\\u0" not in pieces()[token]] == passing
        assert matcher.advance(byte_tokens[byte])
