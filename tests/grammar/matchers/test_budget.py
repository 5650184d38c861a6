import json
from random import Random

import pytest

from strictserve_grammar import ConstraintError
from tests.grammar.matchers.walking import after, allowed, allowed_texts, check, compiler, pieces, text_of, walk

STORY = {
    "type": "object",
    "properties": {"story": {"type": "string", "minLength": 5}, "words": {"type": "integer"}},
    "required": ["story", "words"],
}


def test_too_small_a_limit_is_refused_with_the_number_needed():
    grammar = compiler().json_schema(STORY)
    with pytest.raises(ConstraintError, match=f"needs {grammar.min_tokens} tokens"):
        grammar.matcher(max_tokens=grammar.min_tokens - 1)
    assert len(walk(grammar.matcher(grammar.min_tokens), Random(0), 100)) <= grammar.min_tokens


def test_a_string_runs_to_the_last_moment():
    matcher, letter = compiler().json_schema(STORY).matcher(60), pieces().index(b"x")
    tokens = []
    while not matcher.finished:
        options = allowed(matcher)
        tokens.append(letter if letter in options else options[-1])
        assert matcher.advance(tokens[-1])
    assert len(tokens) - 1 == 60 and matcher.closed_early
    assert len(json.loads(text_of(tokens))["story"]) > 40


def test_a_document_that_just_fits_gets_through():
    text = '{"story": "Once é\\n upon", "words": 12}'
    assert allowed_texts(after(STORY, text, max_tokens=len(text.encode()))) == {""}


def test_a_budget_with_room_to_spare_steers_nothing():
    text = '{"story": "Once upon", "words": 12}'
    for max_tokens in (len(text) + 20, 10_000):
        for length in range(len(text) + 1):
            matcher = after(STORY, text[:length], max_tokens, open_objects=False)
            assert allowed(matcher) == allowed(after(STORY, text[:length], open_objects=False))
            assert not matcher.closed_early


def test_to_forbid_a_longer_spelling_is_not_to_steer():
    grammar = compiler().json_schema({"type": "string", "pattern": "^green$"})
    matcher = grammar.matcher(grammar.min_tokens)
    assert text_of(walk(matcher, Random(0), 10)) == b'"green"' and not matcher.closed_early


def test_a_property_that_cannot_fit_is_never_begun():
    schema = {"type": "object", "properties": {"a": {"type": "string", "minLength": 500}, "b": {"type": "null"}}}
    assert allowed_texts(after(schema, '{"', 100, open_objects=False)) == {"b"}
    assert "a" in allowed_texts(after(schema, '{"', 1000, open_objects=False))


def test_deep_nesting_is_closed():
    matcher, tokens = compiler().json_schema({}).matcher(700), []
    while not matcher.finished:
        options = allowed(matcher)
        tokens.append(pieces().index(b"[") if pieces().index(b"[") in options else options[-1])
        assert matcher.advance(tokens[-1])
    assert len(tokens) <= 701 and text_of(tokens).count(b"[") == text_of(tokens).count(b"]") >= 460


def test_a_copy_has_its_own_budget():
    matcher = compiler().json_schema(STORY).matcher(30)
    for seed in range(3):
        check(STORY, walk(matcher.copy(), Random(seed), 30))


def test_an_enormous_least_document_is_refused():
    with pytest.raises(ConstraintError, match="token limit"):
        compiler().json_schema({"type": "string", "minLength": 5_000_000}).matcher(100)


def test_items_that_must_keep_growing_are_stopped_in_time():
    schema = {"type": "array", "uniqueItems": True, "items": {"type": "string", "pattern": "^x+$"}}
    start = json.dumps(["x" * length for length in range(1, 25)])[:-1]
    assert "," not in allowed_texts(after(schema, start, len(start) + 20))
    assert "," in allowed_texts(after(schema, start, len(start) + 40))


def test_planning_for_one_mask_is_bounded(monkeypatch):
    matcher = after({"type": "array", "items": {"type": "integer"}}, "[", max_tokens=5)
    monkeypatch.setattr("strictserve_grammar.matchers.json.planner.MAX_STEPS", 1)
    with pytest.raises(ConstraintError, match="steps"):
        matcher.mask()
