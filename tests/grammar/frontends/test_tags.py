import json
import re

import pytest
from jsonschema import Draft202012Validator

from strictserve_grammar import ConstraintError
from strictserve_grammar.matchers.earley.mask_builder import MaskBuilder
from tests.grammar.frontends.driving import (
    both_compilers,
    compiler,
    replays,
    sampled_tokens,
    takes,
    text_of,
    tokens_of,
    walk,
    walks,
)
from tests.grammar.matchers.walking import allowed
from tests.grammar.support import default_compiler, record

LAMP = record(room={"enum": ["hall", "attic"]}, on={"type": "boolean"})
NOTE = record(text={"type": "string"}, tags={"type": "array", "items": {"enum": ["a", "b"]}, "uniqueItems": True})
TOOLS = {"lamp": LAMP, "note": NOTE, "ping": record(), "any": {"type": "object"}}
LAMP_CALL = '<tool_call>\n{"name": "lamp", "arguments": {"room": "hall", "on": true}}\n</tool_call>'
PING_CALL = '<tool_call>\n{"name": "ping", "arguments": {}}\n</tool_call>'


def of(kind, /, **fields):
    return {"type": kind, **fields}


def const(value):
    return of("const_string", value=value)


def document(schema):
    return of("json_schema", json_schema=schema)


def sequence(*elements):
    return of("sequence", elements=list(elements))


def either(*elements):
    return of("or", elements=list(elements))


def calls(before="<tool_call>\n", after="\n</tool_call>", names=TOOLS):
    return [
        of("tag", begin=f'{before}{{"name": "{name}", "arguments": ', content=document(TOOLS[name]), end="}" + after)
        for name in names
    ]


def thinking(**fields):
    return of("tag", begin="<think>", content=of("any_text", **fields), end="</think>")


def compiled(format, using=None):
    return (using or compiler()).structural_tag(of("structural_tag", format=format))


def without_repeats(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def read_json(text):
    value, end = json.JSONDecoder(object_pairs_hook=without_repeats).raw_decode(text)
    return value, text[end:]


def check_calls(text, between):
    """Returns how many calls the text holds."""
    count = 0
    while "<tool_call>" in text:
        prose, _, text = text.partition("<tool_call>\n")
        assert re.fullmatch(between, prose, re.DOTALL) and "<tool_call>" not in prose
        call, text = read_json(text)
        Draft202012Validator(TOOLS[call["name"]]).validate(call["arguments"])
        assert text.startswith("\n</tool_call>")
        text, count = text.removeprefix("\n</tool_call>"), count + 1
    assert re.fullmatch(between, text, re.DOTALL)
    return count


def test_walks_through_required_calls_are_valid():
    for using, count in zip(both_compilers(), (24, 6), strict=True):
        grammar = compiled(of("tags_with_separator", tags=calls(), separator="\n", at_least_one=True), using)
        assert all(check_calls(text, "\n?") for text in walks(grammar, count, using))
        assert takes(grammar, f"{LAMP_CALL}\n{PING_CALL}", using)
        assert not takes(grammar, "", using)


def test_walks_through_free_text_with_calls_are_valid():
    grammar = compiled(of("triggered_tags", triggers=["<tool_call>"], tags=calls()))
    texts = [text_of(walk(grammar, seed, 70)) for seed in range(12)]
    assert sum(check_calls(text, ".*") for text in texts)
    assert takes(grammar, f"Sure <tool {LAMP_CALL} and 晴{PING_CALL}.")


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": 1},
        {"type": ["boolean", "null"]},
        {"type": "string", "maxLength": 3},
        {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 2}, "uniqueItems": True, "minItems": 2},
        {"$ref": "#/$defs/t", "$defs": {"t": {"type": "array", "items": {"$ref": "#/$defs/t"}}}},
        {"type": "object", "additionalProperties": {"const": 1}, "minProperties": 2},
        True,
    ],
)
def test_tokens_cross_into_and_out_of_any_json_value(schema):
    grammar = compiled(sequence(const("<f> "), document(schema), const("<a>"), document(schema), const(".")))
    for text in walks(grammar, 10):
        first, rest = read_json(text.removeprefix("<f> "))
        second, rest = read_json(rest.removeprefix("<a>"))
        assert rest == "." and all(map(Draft202012Validator(schema).is_valid, (first, second)))
        assert takes(grammar, text)


def test_embedded_schemas_keep_their_own_definitions_and_their_checks():
    first, second = ({"$ref": "#/$defs/v", "$defs": {"v": schema}} for schema in (NOTE, {"type": "object"}))
    grammar = compiled(sequence(document(first), document(second)))
    assert takes(grammar, '{"text": "", "tags": ["a", "b"]}{"a": 1, "b": 1}')
    assert not takes(grammar, '{"text": "", "tags": ["a", "a"]}{}')
    assert not takes(grammar, '{"text": "", "tags": []}{"a": 1, "a": 1}')


def test_a_forced_call_leaves_the_model_only_its_choices():
    lamp = compiled(either(*calls(names=["lamp"])), default_compiler())
    assert sampled_tokens(lamp, LAMP_CALL, default_compiler()) == ["hall", " true"]
    ping = compiled(either(*calls(names=["ping"])), default_compiler())
    assert len(sampled_tokens(ping, PING_CALL, default_compiler())) == 0


def test_a_marker_is_its_token_and_cannot_be_spelled():
    vocabulary = compiler().vocabulary
    grammar = compiled(sequence(const("[TOOL_CALLS]<think>a"), of("any_text")))
    assert grammar.opening[:2] == [vocabulary.markers["[TOOL_CALLS]"], vocabulary.markers["<think>"]]
    assert allowed(grammar.matcher()) == grammar.opening[:1]
    assert not replays(grammar, tokens_of("[TOOL_CALLS]<think>a</think>"))

    grammar = compiled(of("triggered_tags", triggers=["<tool_call>"], tags=calls()))
    assert replays(grammar, vocabulary.encode(b"a<tool_call"))
    assert not replays(grammar, vocabulary.encode(b"a<tool_call>"))
    assert not replays(grammar, vocabulary.encode(PING_CALL.encode()))
    assert not replays(
        compiled(thinking()), [*tokens_of("<think>"), *vocabulary.encode(b"</think>"), *tokens_of("</think>")]
    )


@pytest.mark.parametrize("limit", [0, 1, 2, 5, 12])
def test_thinking_stops_at_its_budget(limit):
    grammar = compiled(sequence(thinking(max_tokens=limit), const("\n\n"), document(LAMP)))
    end, lengths = compiler().vocabulary.markers["</think>"], []
    for seed in range(9):
        tokens = walk(grammar, seed, [None, 200, grammar.min_tokens + 3][seed % 3], longest=200)
        lengths.append(tokens.index(end) - 1)
        Draft202012Validator(LAMP).validate(json.loads(text_of(tokens).partition("</think>\n\n")[2]))
    assert max(lengths) == limit
    matcher = grammar.matcher()
    assert all(map(matcher.advance, tokens_of("<think>" + "z" * limit)))
    assert text_of(matcher.forced_tokens()).startswith('</think>\n\n{"room')
    assert not matcher.closed_early


def test_masks_after_thinking_pay_nothing_for_its_budget(monkeypatch):
    matcher = compiled(sequence(thinking(max_tokens=5), of("any_text"))).matcher()
    assert all(map(matcher.advance, tokens_of("<think>z</think>")))
    monkeypatch.setattr(MaskBuilder, "by_target", property(pytest.fail), raising=False)
    assert allowed(matcher) == allowed(compiled(of("any_text")).matcher())


def test_thinking_with_an_end_in_plain_text_stops_too():
    using = default_compiler()
    grammar = compiled(sequence(thinking(max_tokens=3), of("constraint", kind="choice", value=["yes", "no"])), using)
    matcher = grammar.matcher()
    assert all(map(matcher.advance, tokens_of("<think>", using) + tokens_of(" one two three", using)))
    assert text_of(matcher.forced_tokens(), using) == "</think>"
    assert all(re.fullmatch("<think>.*</think>(yes|no)", text, re.DOTALL) for text in walks(grammar, 6, using))


def test_calls_with_no_marker_stand_beside_text_or_a_schema():
    call = '{"name": "lamp", "arguments": {"room": "hall", "on": true}}'
    beside_text = compiled(either(of("any_text", not_starting_with=['{"name":']), *calls("", "")))
    assert all(takes(beside_text, text) for text in (call, "", "Hello", '{"nam', '{"names": 1}', f" {call}"))
    assert not takes(beside_text, call.replace("hall", "cellar"))
    beside_schema = compiled(either(document(record(name={"type": "string"})), *calls("", "")))
    assert takes(beside_schema, call) and takes(beside_schema, '{"name": "lamp"}')
    assert not takes(beside_schema, call.replace("lamp", "other"))
    assert {tuple(json.loads(text)) for text in walks(beside_schema, 12)} <= {("name",), ("name", "arguments")}


def test_the_older_shape():
    structures = [{"begin": "<f=lamp>", "schema": json.dumps(LAMP), "end": "</f>"}]
    grammar = compiler().structural_tag({"structures": structures, "triggers": ["<f="]})
    assert takes(grammar, 'a <f <f=lamp>{"room": "hall", "on": true}</f> b')
    assert not takes(grammar, "<f=other>")


TAG = of("tag", begin="aab", content=of("regex", pattern="[01]"), end=["]", ">"])


@pytest.mark.parametrize(
    ("format", "good", "bad"),
    [
        (of("optional", content=TAG), ["", "aab1>"], ["aab1>aab1>"]),
        (of("plus", content=document({"const": 1})), ["1", "111"], [""]),
        (of("star", content=const("<think>")), ["", "<think><think>"], ["a"]),
        (of("repeat", min=2, max=3, content=document({"const": []})), ["[][]", "[][][]"], ["[]", "[]" * 4]),
        (of("repeat", min=1, max=-1, content=const("ab")), ["ab", "ababab"], ["", "aba"]),
        (either(const(""), const("<think>")), ["", "<think>"], ["a"]),
        (of("any_text", excludes=["ab"], max_chars=3), ["", "ba晴"], ["aab", "aaaa"]),
        (of("tag", begin="[", content=of("any_text"), end="]]"), ["[a]b]]"], ["[a]]]", "[]]a]]"]),
        (of("triggered_tags", triggers=["aa"], tags=[TAG], excludes=["x"]), ["a aab0]a"], ["aaab0]", "x", "aa"]),
        (of("triggered_tags", triggers=["aa"], tags=[TAG], at_least_one=True), ["aab0] aab1]"], ["", " aab0]"]),
        (of("triggered_tags", triggers=["aa"], tags=[TAG], stop_after_first=True), ["b", "baab0]"], ["aab0]b"]),
        (of("tags_with_separator", tags=[TAG], separator=",", stop_after_first=True), ["", "aab0]"], ["aab0],aab0]"]),
        (of("grammar", grammar='root ::= "(" root ")" | "a"'), ["((a))"], ["(a"]),
        (sequence(of("any_text"), document(record(a={"const": 1}))), ['x {"a": {"a": 1}'], ['x {"a": 2}']),
        (of("constraint", kind="template", value={"text": "{a}.", "slots": {"a": {"regex": "a+"}}}), ["aa."], ["."]),
        (of("constraint", kind="shell", value={"commands": {"ls": {"flags": ["-l"]}}}), ["ls -l"], ["ls -a"]),
        (of("constraint", kind="structural_tag", value={"format": TAG}), ["aab1]"], ["aab2]"]),
    ],
)
def test_each_format(format, good, bad):
    grammar = compiled(format)
    assert [text for text in good + bad if takes(grammar, text)] == good
    assert all(takes(grammar, text) for text in walks(grammar, 8))


@pytest.mark.parametrize(
    ("format", "cause", "pointer"),
    [
        (of("token", token=5), "'token' is not supported", "/format/type"),
        (of("any_text", exclude=["a"]), "`exclude` is not supported", "/format"),
        (of("json_schema", json_schema={}, style="qwen_xml"), "style", "/format/style"),
        (sequence(const("a"), document({"$ref": "#/x"})), "reference", "/format/elements/1/json_schema/$ref"),
        (sequence(of("regex", pattern="a(")), "line 1, column 2", "/format/elements/0/pattern"),
        (of("triggered_tags", triggers=["b"], tags=[TAG]), "Exactly one trigger", "/format/triggers"),
        (of("tag", begin="a", end="b"), "`content` is missing", "/format"),
        (of("any_text", max_tokens=-1), "0 or more", "/format/max_tokens"),
        (of("any_text", excludes=[""]), "not empty", "/format/excludes"),
        (either(), "empty", "/format/elements"),
        (const(5), "must be a string", "/format/value"),
        ("text", "must be an object", "/format"),
    ],
)
def test_refusals_name_the_cause_and_the_place(format, cause, pointer):
    with pytest.raises(ConstraintError, match=cause) as refusal:
        compiled(format)
    assert refusal.value.pointer == pointer
