"""`x-verbatim` in the masks, held against the last check's own search."""

import json
from random import Random
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from strictserve.validation import AnswerValidator, verbatim
from strictserve_grammar import ConstraintError, MatcherInputs, SourceError
from tests.grammar.matchers import walking
from tests.grammar.support import allowed, default_compiler, record, text_of

PART = {"type": "string", "x-verbatim": True}
MAYBE = {"type": ["string", "null"], "x-verbatim": True}
DIGITS = PART | {"pattern": r"^\d+$"}
SOURCES = ('ab "a", a\\ba\n10 red', "晴é\u0301 晴👩\u200d🎨 a_a 1")
SCHEMAS = [
    PART,
    record(a=MAYBE, b=PART | {"minLength": 4, "maxLength": 6}, c={"type": "string", "maxLength": 3}),
    record(a=PART | {"pattern": r"\d", "maxLength": 7}, b=MAYBE | {"pattern": "^z"}),
    {"type": "array", "items": PART | {"maxLength": 2}, "uniqueItems": True, "minItems": 3},
    {"type": "array", "items": record(a=MAYBE, b={"type": "array", "items": PART}), "maxItems": 2},
    {"type": "array", "items": DIGITS, "uniqueItems": True},
    {"type": "array", "items": record(a=DIGITS, b={"type": "boolean"}), "uniqueItems": True, "minItems": 2},
    {"properties": {"a": PART | {"minLength": 99}, "ab": {"items": PART | {"format": "date"}}, "b": DIGITS}}
    | {"type": "object"},
    record(a={"anyOf": [{"const": "abx"}, PART]}, b={"enum": ["red", "green"], "x-verbatim": True}),
    {"anyOf": [record(a=PART, b={"const": 1}), record(a={"type": "string", "maxLength": 2}, b={"const": 0})]},
    {"$defs": {"part": {"x-verbatim": True}}, "allOf": [{"$ref": "#/$defs/part"}, {"type": "string", "maxLength": 3}]},
    {"$schema": "http://json-schema.org/draft-07/schema#", "$defs": {"s": {"type": "string"}}}
    | record(a={"$ref": "#/$defs/s", "x-verbatim": True}),
]


def problem(constraint, answer, kind="json_schema", sources=SOURCES):
    with verbatim.searching(sources):
        return AnswerValidator()(json.dumps(constraint), answer, kind)


def tagged(*schemas):
    tags = [
        {"type": "tag", "begin": f"<{index}>", "content": {"type": "json_schema", "json_schema": schema}, "end": "!"}
        for index, schema in enumerate(schemas)
    ]
    return {"type": "structural_tag", "format": {"type": "or", "elements": tags}}


def start(schema, *sources, **inputs):
    return (
        default_compiler().json_schema(schema, spelling="any").matcher(inputs=MatcherInputs(sources=sources, **inputs))
    )


def write(matcher, text):
    """Whether the masks let the text through."""
    return all(token in allowed(matcher) and matcher.advance(token) for token in encode(text))


def encode(text):
    return default_compiler().vocabulary.encode(text.encode())


@pytest.mark.parametrize(("is_embedded", "spelling"), [(False, "fixed"), (False, "any"), (True, "any")])
@pytest.mark.parametrize("schema", SCHEMAS)
def test_random_answers_are_valid_and_never_stuck(schema, is_embedded, spelling):
    kind, constraint = (
        ("structural_tag", tagged(schema, PART | {"minLength": 99})) if is_embedded else ("json_schema", schema)
    )
    grammar, random, finished = walking.compiler().constraint(kind, constraint, spelling=spelling), Random(0), 0
    least = grammar.with_sources(SOURCES, has_budget=True).min_tokens
    for budget in (None, None, None, least, least + 3, least + 12):
        matcher = grammar.matcher(inputs=MatcherInputs(budget, sources=SOURCES))
        tokens = walking.walk(matcher, random, budget or 150, jump=random.random() < 0.5)
        assert tokens is not None or budget is None
        if tokens is not None:
            finished += 1
            assert problem(constraint, walking.text_of(tokens).decode(), kind) is None
    assert finished > 3


@pytest.mark.parametrize(
    "keywords", [{}, {"minLength": 3, "maxLength": 8}, {"pattern": "a.*a"}, {"pattern": "^[a-z]+$"}]
)
@pytest.mark.parametrize("spelling", ["fixed", "any"])
def test_the_masks_take_just_what_the_last_check_takes(keywords, spelling):
    schema, joined = PART | keywords, "".join(SOURCES)
    fresh = walking.compiler().json_schema(schema, spelling=spelling).matcher(inputs=MatcherInputs(sources=SOURCES))
    vocabulary, taken = walking.compiler().vocabulary, 0
    for value in {joined[first:last] for last in range(len(joined) + 1) for first in range(last + 1)}:
        tokens = [*vocabulary.encode(text_of(value)), vocabulary.end_tokens[0]]
        is_valid = problem(schema, json.dumps(value)) is None
        assert (fresh.validate(tokens) == len(tokens)) == is_valid, value
        matcher = fresh.copy()
        assert not is_valid or all(token in allowed(matcher) and matcher.advance(token) for token in tokens), value
        taken += is_valid
    assert taken > 3


@pytest.mark.parametrize(
    ("source", "part", "no_part"),
    [
        ("New Yorker", "New", "New York"),
        ("order ord_123.", "ord_123", "123"),
        ("It costs $3.50!", "$3.50", " $3.50"),
        ("我住在北京市", "北京", "南京"),
        ("cafe\u0301 noir", "cafe\u0301", "cafe"),
        ("👩\u200d🎨👍", "👩\u200d🎨", "👩"),
        ('He said "no"\nand left', '"no"\nand', ""),
    ],
)
def test_a_part_starts_and_ends_at_a_word_s_edge(source, part, no_part):
    assert write(start(PART, source), json.dumps(part, ensure_ascii=False))
    assert not write(start(PART, source), json.dumps(no_part, ensure_ascii=False))
    assert (verbatim.find(part, [source]).start, verbatim.find(no_part, [source])) == (source.index(part), None)


@pytest.mark.parametrize(
    ("schema", "pointer"),
    [
        (record(a=MAYBE, b=record(c=PART | {"pattern": "^z"})), "/b/c"),
        (record(a={"type": "array", "items": DIGITS, "uniqueItems": True, "minItems": 2}), "/a"),
    ],
)
def test_a_source_that_fits_no_document_is_refused(schema, pointer):
    with pytest.raises(SourceError, match=f"at '{pointer}'"):
        start(schema, "room 12, bed 12")
    with pytest.raises(SourceError, match=f"at '{pointer}'"):
        default_compiler().structural_tag(tagged(schema)).matcher(inputs=MatcherInputs(sources=("12 12",)))


def test_verbatim_keys_are_refused():
    with pytest.raises(ConstraintError, match="keys"):
        default_compiler().json_schema({"propertyNames": PART})


def test_a_mask_over_many_starts_is_the_union_of_their_own():
    words = [f"{stem}{number}" for stem in ("the", "thé", '"th', "晴") for number in range(8)]
    schema = PART | {"maxLength": 4}
    for text in ('"', '"th'):
        alone = [start(schema, word) for word in words]
        together = start(schema, *words)
        assert write(together, text)
        assert allowed(together) == set().union(*(allowed(each) for each in alone if write(each, text)))


def test_the_rest_of_a_word_is_forced():
    matcher = start(PART, "to Tahquamenon Falls or Tahoe")
    assert write(matcher, '"Tah') and not matcher.forced_tokens()
    assert write(matcher, "qu")
    assert matcher.forced_tokens() == encode("amenon")


def settled(matcher, tokens):
    tokens = list(tokens)
    for start, end, null in reversed(matcher.retractions):
        tokens[start:end] = null
    return tokens


def test_a_value_that_is_not_in_the_source_gives_way_to_null():
    matcher = start(record(city=MAYBE, name=PART), "a table in new jersey", max_retracted=99, max_rollback=9)
    assert write(matcher, '{"city": "')
    assert not {*encode("New"), *encode("Table")} & allowed(matcher)
    before = allowed(matcher)
    assert set(encode("T")) <= before  # It may begin any invented name.
    assert write(matcher, "Paris, France") and matcher.settled_tokens == len(encode('{"city":'))
    assert not write(matcher, '"}') and write(matcher, '",')
    tokens = encode('{"city": "Paris, France",')
    assert (settled(matcher, tokens), matcher.settled_tokens) == (encode('{"city": null,'), len(tokens))
    assert matcher.forced_tokens()[:2] == encode(' "name')

    matcher.rollback(len(encode('Paris, France",')))
    assert (matcher.retractions, allowed(matcher)) == ((), before)
    # Not after a whole word, and not where null is wrong.
    assert write(matcher, "new") and not write(matcher, " york")
    assert write(matcher, '", "name": "') and not write(matcher, "Paris")


def test_retractions_keep_to_their_limit_and_off_a_prefill():
    for length in range(9):
        matcher = start(MAYBE, "1" * 20, max_retracted=8)
        assert write(matcher, '"' + "1" * length)
        assert write(matcher, "2") == (length + 3 <= 8)
    matcher = start(MAYBE, "1", max_retracted=8)
    assert write(matcher, '"222222') and not write(matcher, "2") and write(matcher, '"')
    matcher = start(MAYBE, "1", max_retracted=8, fixed_tokens=1)
    assert write(matcher, '"') and not write(matcher, "2")


@pytest.mark.parametrize(("is_embedded", "spelling"), [(False, "fixed"), (False, "any"), (True, "any")])
@pytest.mark.parametrize("more", [{"maxItems": 3}, {"uniqueItems": True}])
def test_random_answers_are_valid_after_their_retractions(more, is_embedded, spelling):
    schema = record(a=MAYBE, b={"type": "array", "items": MAYBE, **more}, c=MAYBE | {"maxLength": 4})
    kind, constraint = ("structural_tag", tagged(schema)) if is_embedded else ("json_schema", schema)
    grammar, random, retracted = walking.compiler().constraint(kind, constraint, spelling=spelling), Random(0), 0
    least, ends = grammar.with_sources(SOURCES, has_budget=True).min_tokens, walking.compiler().vocabulary.end_tokens
    for budget in (None, None, None, least, least + 4, least + 12, least + 30):
        matcher, tokens = grammar.matcher(inputs=MatcherInputs(budget, 4, SOURCES, max_retracted=50)), []
        while not matcher.finished and len(tokens) < 300:
            choices = sorted(allowed(matcher))
            tokens.append(random.choice(choices))
            assert matcher.advance(tokens[-1])
            if len(tokens) > 1 and random.random() < 0.2:  # As drafts do.
                matcher.rollback(2)
                assert matcher.advance(tokens[-2]) and sorted(allowed(matcher)) == choices
                assert matcher.advance(tokens[-1])
        if matcher.finished or budget:
            answer = [token for token in settled(matcher, tokens) if token not in ends]
            assert problem(constraint, walking.text_of(answer).decode(), kind) is None
            assert len(answer) <= (budget or 300) and sum(end - start for start, end, _ in matcher.retractions) <= 50
            retracted += len(matcher.retractions)
    assert retracted


def test_pydantic_s_line_marks_a_field():
    class Booking(BaseModel):
        city: Annotated[str, Field(json_schema_extra={"x-verbatim": True})] | None

    assert write(start(Booking.model_json_schema(), "in Oslo"), '{"city": "Oslo"}')
    assert not write(start(Booking.model_json_schema(), "in Oslo"), '{"city": "Rome"}')
