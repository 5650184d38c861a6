"""A matcher that walks its grammar's graph of states does just what one without it does."""

import json
import re
from itertools import takewhile
from random import Random

import numpy as np
import pytest

from strictserve_grammar import Compiler, MatcherInputs
from strictserve_grammar.analysis import unpack
from strictserve_grammar.matchers import graph
from strictserve_grammar.matchers.spelling.document import SpelledDocument
from tests.grammar.frontends import driving
from tests.grammar.matchers.test_spelling import check_walk, generated
from tests.grammar.matchers.walking import allowed, compiler, walk
from tests.grammar.support import record
from tests.support.large_vocabulary import write_model

NOTE = record(text={"type": "string"}, tag={"type": "string", "maxLength": 5}, n={"type": "array", "items": {}})
CALL = {"type": "tag", "begin": "<tool_call>", "content": {"type": "json_schema", "json_schema": NOTE}, "end": "}\n"}


def thinking_with_calls(**limits):
    thought = {"type": "tag", "begin": "<think>", "content": {"type": "any_text", **limits}, "end": "</think>"}
    calls = {"type": "triggered_tags", "triggers": ["<tool_call>", "<f"], "tags": [CALL, {**CALL, "begin": "<f>"}]}
    return {"type": "structural_tag", "format": {"type": "sequence", "elements": [thought, calls]}}


def walk_both(grammar, vocabulary, random, longest=30):
    remembering, plain = grammar.matcher(inputs=MatcherInputs(max_rollback=3)), grammar.lone_matcher()
    for step in range(longest):
        options = allowed(plain)
        assert allowed(remembering) == options and remembering.forced_tokens() == plain.forced_tokens()
        assert remembering.likely_bytes() == plain.likely_bytes()
        favoured = [token for token in options if token >= 256 or vocabulary.pieces[token] in b'ab01",]}']
        tokens = [random.choice(favoured or options), *random.choices(range(250, vocabulary.size), k=2)]
        count = plain.validate(tokens)
        assert remembering.validate(tokens) == count
        undone = random.choice([0, 0, 0, count])
        assert all(map(remembering.advance, tokens[:count])) and all(map(plain.advance, tokens[: count - undone]))
        remembering.rollback(undone)
        if plain.finished:
            break
        remembering = remembering if step % 7 else remembering.copy()
    assert remembering.finished == plain.finished


@pytest.mark.parametrize("embedded", [False, True])
def test_generated_schemas(embedded):
    for random, _, grammar in (generated(seed, embedded) for seed in range(25)):
        for _ in range(4 if grammar else 0):
            walk_both(grammar, compiler().vocabulary, random, 15)


def test_a_closed_schema_in_the_fixed_spelling():
    inner = record(a={"enum": ["red", "green", "ab", "abc"]}, b={"type": "number", "minimum": -1, "maximum": 100})
    grammar = compiler().json_schema(record(name=inner, a={"type": ["integer", "null"]}, b=inner))
    for seed in range(12):
        walk_both(grammar, compiler().vocabulary, Random(seed), 80)


@pytest.mark.parametrize("limits", [{}, {"max_tokens": 4}])
@pytest.mark.parametrize("most_bytes", [graph.MAX_GRAPH_BYTES, 50_000])
def test_thinking_with_calls(limits, most_bytes, monkeypatch):
    sizes, count = [], graph.StateGraph.count

    def watched_count(states, size):
        count(states, size)
        sizes.append(states.size)

    monkeypatch.setattr(graph, "MAX_GRAPH_BYTES", most_bytes)
    monkeypatch.setattr(graph.StateGraph, "count", watched_count)
    using = Compiler(driving.compiler().vocabulary)
    grammar = using.structural_tag(thinking_with_calls(max_chars=9, **limits), spelling="any")
    for seed in range(8):
        walk_both(grammar, using.vocabulary, Random(seed), 60)
    assert 0 < max(sizes) < most_bytes + 20_000


@pytest.mark.parametrize("embedded", [False, True])
def test_a_matcher_that_leaves_the_graph_near_its_limit_ends_in_time(embedded):
    schema, left = record(a={"type": "array", "items": {"type": "string"}}, b={"type": "integer"}), 0
    slots = {"x": {"json": schema}}
    grammar = (
        compiler().template("a{x},\n", slots, spelling="any")
        if embedded
        else compiler().json_schema(schema, spelling="any")
    )
    opening = compiler().vocabulary.encode(b"a" * embedded + b'{"a": ["')
    (letter,) = compiler().vocabulary.encode(b"x")
    for seed in range(4):
        matcher = grammar.matcher(budget := 400 + seed)
        assert all(map(matcher.advance, opening)) and allowed(matcher)
        tokens = opening + list(takewhile(matcher.advance, [letter] * (budget - 40 + 8 * seed)))
        tokens += walk(matcher, Random(seed), budget, jump=seed % 2)
        assert len(tokens) <= budget
        check_walk(schema, tokens, embedded)
        left += matcher.closed_early
    assert left


@pytest.mark.parametrize("budget", [None, 10_000])
def test_other_text_under_a_known_schema_needs_no_parser(monkeypatch, budget):
    grammar = compiler().json_schema(record(text={"type": "string"}, on={"type": "boolean"}), spelling="any")

    def write(text):
        matcher = grammar.matcher(budget)
        for token in compiler().vocabulary.encode(json.dumps({"text": text, "on": True}).encode()):
            assert token in allowed(matcher) and matcher.advance(token)

    write("c d e f g h")
    monkeypatch.delattr(SpelledDocument, "advance")
    monkeypatch.delattr(SpelledDocument, "mask")
    write("something quite new")


def test_a_vocabulary_of_200k(tmp_path):
    write_model(tmp_path, 200_000)
    using = Compiler.from_pretrained(str(tmp_path))
    vocabulary = using.vocabulary
    texts = [piece.decode(errors="replace") for piece in vocabulary.pieces]
    whole = np.array([bool(text) and "\ufffd" not in text for text in texts])
    for room in (9, 20, 37, 500):  # Below, among and above the lengths of the long tokens.
        line, rest = using.regex(rf"[^\n]{{1,{room + 3}}}\n*").matcher(), re.compile(rf"[^\n]{{0,{room}}}\n*")
        assert all(map(line.advance, vocabulary.encode(b"abc")))
        expected = np.array([bool(rest.fullmatch(text)) for text in texts])
        assert (unpack(line.mask())[: vocabulary.size] == expected)[whole].all()

    grammar = using.structural_tag(thinking_with_calls(), spelling="any")
    for words in ("one two three four five six", 'Шесть 一二三 "seven"'):
        call = json.dumps({"text": words, "tag": words[:5], "n": [1]}, ensure_ascii=False)
        remembering, plain = grammar.matcher(), grammar.lone_matcher()
        for token in driving.tokens_of(f"<think>{words}</think>{words}<tool_call>{call}}}\n", using):
            assert (remembering.mask() == plain.mask()).all()
            assert remembering.advance(token) and plain.advance(token)


def test_a_copy_with_no_budget_never_closes_early():
    grammar = compiler().template("a{x},\n", {"x": {"json": {"type": "object"}}}, spelling="any")
    matcher = grammar.matcher()
    for token in compiler().vocabulary.encode(b'a{"red": 1, "name": [true]},\n'):
        assert token in allowed(matcher)
        matcher = matcher.copy()
        assert matcher.advance(token) and not matcher.closed_early
