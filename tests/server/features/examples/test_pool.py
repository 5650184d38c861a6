"""Which examples and known values an input is shown."""

import json

import pytest

from strictserve.features.examples.known_values import KnownValues
from strictserve.features.examples.pool import Example, FixedExamples, NearestExamples, as_turns

TEAS = [
    Example("Yogi green tea, 16 Count", {"brand": "Yogi", "size": "16 Count"}),
    Example("Yogi chai, 20 Count", {"brand": "Yogi", "size": "20 Count"}),
    Example("Tazo chai latte, 32 oz", {"brand": "Tazo", "size": "32 oz"}),
    Example("40 Count of mint by Bigelow", {"brand": "Bigelow", "size": "40 Count"}),
    Example("Loose oolong", {"brand": None, "size": None}),
]


def known(rows, text, **options):
    return [(field, text[start:end]) for start, end, field in KnownValues(rows).find(text, **options)]


def hint(lesson):
    return json.loads(lesson.hint.removeprefix("\nKnown values: ")) if lesson.hint else None


def test_the_nearest_example_stands_next_to_the_input():
    assert NearestExamples(TEAS, 2).nearest("TAZO chai") == [TEAS[1], TEAS[2]]


@pytest.mark.parametrize("text", ["", "?!", "nothing alike"])
def test_an_input_like_no_example_gets_the_first_ones_and_no_hint(text):
    assert NearestExamples(TEAS, 2).lesson(text) == (as_turns([TEAS[1], TEAS[0]]), "")


def test_a_small_pool_is_shown_whole_and_may_have_texts_without_words():
    examples = [Example("", 1), Example("!!", 2)]
    assert sorted(NearestExamples(examples, 5).nearest("a")) == examples


def test_scripts_without_spaces_are_compared_by_their_characters():
    examples = [Example("北京的天气", "weather"), Example("播放音乐", "music"), Example("订餐厅", "table")]
    assert NearestExamples(examples, 1).nearest("请播放一些音乐") == [examples[1]]


def test_a_row_is_its_own_nearest_example_unless_it_is_left_out():
    pool, text = NearestExamples([*TEAS, TEAS[2]], 10), " tazo  chai latte, 32 OZ"
    assert pool.has(text) and pool.nearest(text)[-1] == TEAS[2]
    lesson = pool.lesson(text, leave_one_out=True)
    assert len(lesson.turns) == 2 * 4 and "Tazo" not in str(lesson) and not lesson.hint
    assert FixedExamples(TEAS).lesson(text, leave_one_out=True).turns == as_turns(TEAS[:2] + TEAS[3:])
    assert NearestExamples(TEAS[:1], 4).lesson(TEAS[0].input, leave_one_out=True).turns == []


def test_a_hint_has_the_inputs_own_spelling_and_the_answers_order():
    assert list(hint(NearestExamples(TEAS, 1).lesson("7 count of YOGI")).items()) == [
        ("brand", "YOGI"),
        ("size", "7 count"),
    ]
    in_text_order = [*TEAS[:3], Example(TEAS[3].input, {"size": "40 Count", "brand": "Bigelow"})]
    assert list(hint(NearestExamples(in_text_order, 1).lesson("7 count of YOGI"))) == ["size", "brand"]


def test_an_examples_hint_does_not_come_from_its_own_label():
    (question, _), _ = NearestExamples(TEAS, 1).lesson("Bigelow mint")
    assert question["content"] == '40 Count of mint by Bigelow\nKnown values: {"size": "40 Count"}'


def test_an_examples_hint_leaves_out_what_its_label_contradicts():
    rows = [Example(f"{brand} mint", {"brand": brand}) for brand in ("Yogi", "Tazo")]
    pool = NearestExamples([*rows, Example("Yogi style chai by Pukka", {"brand": "Pukka"})], 1)
    lesson = pool.lesson("Tazo style chai")
    assert (lesson.turns[0]["content"], hint(lesson)) == (
        "Yogi style chai by Pukka\nKnown values: {}",
        {"brand": "Tazo"},
    )


def test_lists_and_nested_fields_are_hinted():
    rows = [Example("Ann and Bo in Oslo", {"guests": ["Ann", "Bo"], "place": {"city": "Oslo"}})]
    lesson = NearestExamples(rows, 1).lesson("Oslo: Bo, Bo, Ann")
    assert hint(lesson) == {"guests": ["Bo", "Ann"], "place.city": "Oslo"}


def test_only_whole_words_that_were_often_the_label_are_known():
    rows = [("mint tea", {"flavour": "mint"}), ("tea", {"flavour": "tea"}), *[(f"tea {n}", {}) for n in range(9)]]
    assert known(rows, "peppermint tea") == []
    assert known(rows, "tea with mint") == [("/flavour", "mint")]
    assert known(rows, "mint tea", without=["Mint Tea"]) == []


def test_a_class_is_no_known_value():
    rows = [("billing is wrong", {"team": "billing"}), ("a refund", {"team": "billing"}), ("late", {"team": "post"})]
    assert known(rows, "billing again") == []
