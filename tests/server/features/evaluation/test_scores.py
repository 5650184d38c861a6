"""An evaluation's figures, against counts made by hand and against SciPy's own resampling."""

import numpy as np
import pytest
from scipy.stats import bootstrap, permutation_test

from strictserve.features.evaluation.report import Answers, Labels, evaluate
from strictserve.features.evaluation.scores import Tally, f1_difference, f1_interval


def test_values_are_counted_by_field():
    labels = [{"name": "Ann ", "tags": ["a", "b"], "age": 7}, {"name": "Bo", "age": None}, {"name": "Cy"}]
    answers = [{"age": 7.0, "tags": ["b", "a"], "name": "Ann"}, {"name": "bo", "age": 3}, None]
    report = evaluate(Labels(labels), Answers("a", answers, failed=frozenset([2])))
    assert (report["precision"], report["recall"], report["row_accuracy"]) == (4 / 6, 4 / 6, 1 / 3)
    counts = {name: (each["right"], each["answered"], each["labelled"]) for name, each in report["fields"].items()}
    assert counts == {"/name": (1, 2, 3), "/tags": (2, 2, 2), "/age": (1, 2, 1)}
    mistakes = {(each["field"], each["label"], each["answer"]) for each in report["confused"]}
    assert mistakes == {("/name", "Bo", "bo"), ("/age", None, 3), ("/name", "Cy", None)}


def test_always_answering_the_commonest_class_is_shown_for_what_it_is():
    labels = [{"team": "billing"}] * 8 + [{"team": "legal"}] * 2
    report = evaluate(Labels(labels, [f"text {row}" for row in range(10)]), Answers("a", [{"team": "billing"}] * 10))
    assert report["f1"] == report["baselines"]["commonest_label"]["f1"] == 0.8
    assert [each["recall"] for each in report["fields"]["/team"]["classes"]] == [1, 0]
    assert "no better than the commonest label" in report["warnings"][0] and "dictionary" not in report["baselines"]


def test_the_dictionary_never_learns_from_the_row_that_it_answers():
    texts = ["Yogi chai", "Yogi mint", "Tazo chai", "Numi rose", "numi  rose"]
    labels = [{"brand": text.split()[0]} for text in texts]
    dictionary = evaluate(Labels(labels, texts), Answers("a", labels))["baselines"]["dictionary"]
    assert (dictionary["precision"], dictionary["recall"]) == (1, 2 / 5)
    from_examples = evaluate(Labels(labels, texts, [("Tazo tea", {"brand": "Tazo"})]), Answers("a", labels))
    assert from_examples["baselines"]["dictionary"]["recall"] == 1 / 5


@pytest.mark.parametrize(("wrong", "could_be_chance"), [(2, True), (12, False)])
def test_a_comparison_names_the_better_and_says_if_it_could_be_chance(wrong, could_be_chance):
    labels = list(range(40))
    report = evaluate(Labels(labels), Answers("old", [-1] * wrong + labels[wrong:]), Answers("new", labels))
    comparison = report["comparison"]
    assert (comparison["better"], comparison["could_be_chance"]) == ("new", could_be_chance)
    assert comparison["rows"] == {"only_first": 0, "only_second": wrong, "p_value": pytest.approx(2 / 2**wrong)}
    assert evaluate(Labels(labels), Answers("old", labels), Answers("new", labels))["comparison"]["better"] is None


def test_intervals_and_chances_are_those_of_resampling_row_by_row():
    random = np.random.default_rng(0)
    labelled = random.integers(1, 6, 80)
    first, second = (np.column_stack([random.binomial(labelled, rate), labelled, labelled]) for rate in (0.7, 0.63))
    both = np.vstack([first, second])

    def f1(rows):
        right, answered, wanted = both[rows].sum(axis=0)
        return 2 * right / (answered + wanted)

    rows, options = np.arange(80), {"n_resamples": 3000, "vectorized": False, "random_state": 0}
    interval = bootstrap([rows], f1, method="percentile", **options).confidence_interval
    chance = permutation_test([rows, rows + 80], lambda a, b: f1(a) - f1(b), permutation_type="samples", **options)
    first, second = ([Tally(*row) for row in side] for side in (first, second))
    assert f1_interval(first) == pytest.approx(list(interval), abs=0.01)
    assert f1_difference(first, second)["p_value"] == pytest.approx(chance.pvalue, abs=0.04)
