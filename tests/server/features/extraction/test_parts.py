"""Cutting a long text into parts, and merging their answers."""

import json
from itertools import pairwise

import pytest
from transformers import AutoTokenizer

from strictserve.core.generation import Delta, Overruled
from strictserve.core.pointers import scalars
from strictserve.features.extraction.merging import Part, merge
from strictserve.features.extraction.splitting import cut
from tests.grammar.support import MODEL

TEXT = "Ann met Bob. Bob left. Cy came. Ann ran."
FIRST, SECOND = (0, 22), (13, len(TEXT))


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


@pytest.mark.parametrize(
    ("text", "ending"),
    [("The cat sat on a mat. " * 200, ". "), ("word " * 900, " "), ("北京很大。" * 300, "。"), ("x" * 9000, "x")],
    ids=["sentences", "words", "chinese", "one word"],
)
def test_parts_fit_overlap_and_cover_the_text(tokenizer, text, ending):
    places = list(cut(text, tokenizer, 200))
    assert (len(places) > 2, places[0][0], places[-1][1]) == (True, 0, len(text))
    assert all(first[0] < second[0] < first[1] < second[1] for first, second in pairwise(places))
    assert all(text[:end].endswith(ending) and len(tokenizer.encode(text[start:end])) <= 201 for start, end in places)
    assert list(cut(text[:50], tokenizer, 200)) == [(0, 50)]


def part(place, value, sure=0.5, **options):
    text, values = TEXT[slice(*place)], dict(scalars(value))
    found = {pointer: each for pointer, each in values.items() if isinstance(each, str) and each in text}
    spans = {
        pointer: {"start": text.index(each), "end": text.index(each) + len(each)} for pointer, each in found.items()
    }
    return Part(*place, Delta(json.dumps(value), confidence=dict.fromkeys(values, sure), spans=spans), **options)


def test_an_array_loses_only_the_overlap_s_repeats():
    parts = [part(FIRST, {"names": ["Ann", "Bob"]}), part(SECOND, {"names": ["Bob", "Cy", "Ann"]})]
    answer = merge(TEXT, parts)
    assert json.loads(answer.text) == {"names": ["Ann", "Bob", "Cy", "Ann"]}
    assert [answer.spans[f"/names/{index}"]["start"] for index in range(4)] == [0, 8, 23, 32]
    assert json.loads(merge(TEXT, parts, distinct=True).text) == {"names": ["Ann", "Bob", "Cy"]}


def test_another_field_takes_the_likeliest_value_that_is_not_null():
    first = part(FIRST, {"who": "Ann", "more": {"left": "Bob", "ran": None}, "none": None}, 0.4)
    second = part(SECOND, {"who": "Cy", "more": {"left": None, "ran": "Ann"}, "none": None}, 0.9)
    answer = merge(TEXT, [first, second])
    assert json.loads(answer.text) == {"who": "Cy", "more": {"left": "Bob", "ran": "Ann"}, "none": None}
    assert answer.confidence == {"/who": 0.9, "/more/left": 0.4, "/more/ran": 0.9, "/none": 0.4}
    assert answer.spans["/who"] == {"start": 23, "end": 25}


def test_a_null_that_stood_in_for_a_missing_item_is_left_out():
    assert merge(TEXT, [part(FIRST, [None], had_no_fit=True), part(SECOND, ["Cy", None])]).text == '["Cy", null]'


def test_an_overruled_value_is_reported_where_the_merged_value_has_it_or_still_lacks_it():
    first, second = part(FIRST, {"who": "Ann", "all": [{"n": 1}]}, 0.4), part(SECOND, {"who": "Cy", "all": [{}]}, 0.9)
    converted, dropped = Overruled("one", "converted"), Overruled("soon", "dropped")
    first.answer.overruled = {"/who": converted, "/all/0/n": converted, "/when": dropped}
    second.answer.overruled = {"/all/0/n": dropped}
    assert merge(TEXT, [first, second]).overruled == {"/all/0/n": converted, "/when": dropped, "/all/1/n": dropped}
