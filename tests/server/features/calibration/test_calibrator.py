"""A calibration's steps, on made-up answers whose bias and right labels are known."""

import asyncio
import json
import math

import numpy as np
import pytest
from scipy.special import expit, log_softmax

from strictserve.core.calibration import Calibration, Task
from strictserve.core.errors import ApiError
from strictserve.features.calibration.calibrator import Sample, calibrate
from strictserve.features.calibration.labels import judge, unlabelled_fields

TASK = Task.of("model", {}, [], {}, True)
TEAMS = ["billing", "legal", "sales", "shipping"]
TEXTS = list(map(json.dumps, TEAMS))


def tickets(seed, rows, bias=0.0, sharpness=1.0, shares=None):
    """With no bias and a sharpness of 1, the probabilities are the true ones."""
    random = np.random.default_rng(seed)
    truth = random.choice(4, rows, p=shares)
    logits = 2 * (2 * np.eye(4)[truth] + random.normal(size=(rows, 4))) + np.log(shares or 1)
    return log_softmax(sharpness * logits + [bias, 0, 0, 0], axis=1), [{"team": TEAMS[each]} for each in truth]


def scored(calibration, row):
    logprobs = calibration.logprobs("/team", dict(zip(TEXTS, row, strict=True)))
    ranked = sorted(logprobs, key=logprobs.get, reverse=True)
    scores = [{"value": json.loads(text), "probability": math.exp(logprobs[text])} for text in ranked]
    confidence = {"/team": scores[0]["probability"]}
    return {"value": {"team": scores[0]["value"]}, "field_scores": {"/team": scores}, "confidence": confidence}


def made(rows, labels, answer=scored, blank=(0, 0, 0, 0), task=TASK, **options):
    """`blank` is the row of an input with no content."""

    async def ask(inputs, calibration):
        return [answer(calibration, blank if isinstance(each, str) else rows[each]) for each in inputs]

    return asyncio.run(calibrate(Sample(task, "{}", labels, **options), ask))


def accuracy(calibration, rows, labels):
    return np.mean([scored(calibration, row)["value"] == label for row, label in zip(rows, labels, strict=True)])


NONE = Calibration(task=TASK, score_fields=True)


@pytest.mark.parametrize("shares", [None, [0.8, 0.1, 0.05, 0.05], [0.05, 0.05, 0.1, 0.8]])
def test_bias_is_removed_without_labels_however_uneven_the_classes_are(shares):
    def inbox(seed, rows):
        """The model does not know the shares."""
        logprobs, labels = tickets(seed, rows, bias=10, shares=shares)
        return logprobs - np.log(shares or 1), labels

    calibration, report = made(inbox(0, 100)[0], [None] * 100, blank=(10.3, 0, -0.3, 0))
    assert accuracy(calibration, *inbox(1, 500)) > 0.75
    assert "accuracy" not in report and calibration.review({"/team": 0.1}) is None


def test_known_class_shares_beat_the_commonest_class_without_labels():
    shares = [0.05, 0.05, 0.1, 0.8]
    rows, new = tickets(0, 200, bias=10, shares=shares)[0], tickets(1, 500, bias=10, shares=shares)
    calibration, report = made(rows, [None] * 200, class_shares={"/team": {"shipping": 0.8, "sales": 0.1}})
    assert accuracy(calibration, *new) > 0.87 and report["fields"]["/team"]["method"] == "bias and class shares"


def test_a_fit_that_always_answers_the_commonest_class_is_shown_for_what_it_is():
    labels = [{"team": "legal"}] * 80 + [{"team": "sales"}] * 20
    _, report = made(tickets(0, 100, sharpness=0.1)[0], labels)
    assert report["accuracy"]["after"] == report["baseline"] == 0.8 and "gets 80.0%" in report["summary"][2]
    recalls = [(each["value"], each["recall"]["after"]) for each in report["fields"]["/team"]["classes"]]
    assert recalls == [("legal", 1), ("sales", 0)]
    assert '/team is always answered "legal"' in report["warnings"][0]


def test_spaces_around_a_label_are_no_error():
    rows, labels = tickets(0, 40)
    assert made(rows, [{"team": f" {label['team']} "} for label in labels]) == made(rows, labels)


def test_one_input_is_refused_before_the_model_runs():
    with pytest.raises(ApiError, match="at least 2 inputs"):
        made([None, None], [None, None], answer=pytest.fail, texts=["Hello", " "])


def test_labels_mend_bias_and_overconfidence_and_give_a_threshold():
    calibration, report = made(*tickets(0, 300, bias=20, sharpness=3), precision=0.9)
    assert report["accuracy"]["before"] < 0.5 < 0.75 < report["accuracy"]["after"]
    assert report["calibration_error"]["after"] < 0.08 < 0.4 < report["calibration_error"]["before"]
    assert report["confused"][0]["count"] > 1 and 0.3 < report["review"]["accepted_share"] < 1
    assert Calibration.read(json.loads(calibration.model_dump_json())) == calibration


def test_accepted_new_rows_reach_the_precision():
    rows, labels = tickets(99, 1000, bias=20, sharpness=3)
    reached = []
    for seed in range(10):
        calibration, _ = made(*tickets(seed, 300, bias=20, sharpness=3), precision=0.9, risk=0.05)
        pairs = zip((scored(calibration, row) for row in rows), labels, strict=True)
        right = [each["value"] == label for each, label in pairs if not calibration.review(each["confidence"])]
        reached += [np.mean(right)] if right else []
    assert len(reached) >= 7 and np.mean(reached) > 0.9 and sum(each < 0.9 for each in reached) <= 1


@pytest.mark.parametrize("shares", [None, [0.91, 0.03, 0.03, 0.03]])
def test_labels_do_no_harm_to_a_model_that_is_right_already(shares):
    new = tickets(99, 500, shares=shares)
    after = [accuracy(made(*tickets(seed, 40, shares=shares))[0], *new) for seed in range(10)]
    assert np.mean(after) > accuracy(NONE, *new) - 0.005


def test_a_small_sample_sends_all_to_review_and_says_how_many_rows_it_needs():
    rows, _ = tickets(0, 12)
    calibration, report = made(rows, [scored(NONE, row)["value"] for row in rows], precision=0.95)
    assert calibration.review({"/team": 1.0}) == ["/team"]
    assert 45 <= report["review"]["rows_needed"] <= 50 and "too small" in report["summary"][-1]


def test_a_precision_out_of_reach_is_said_to_be():
    rows, _ = tickets(0, 200)
    _, report = made(rows, tickets(1, 200)[1], precision=0.95)
    assert report["review"]["threshold"] is None and "No threshold reaches" in report["summary"][-1]


def test_open_fields_get_a_curve_and_an_unlabelled_one_is_left_out():
    random = np.random.default_rng(0)
    odds = random.normal(0, 2, 400)
    labels = [{"name": "Ann" if random.random() < expit(each) else "Bo"} for each in odds]

    def written(calibration, each):
        return {"value": {"name": "Ann", "note": "x"}, "confidence": {"/name": expit(each / 2 - 3), "/note": 0.0}}

    calibration, report = made(odds, labels, written, score_fields=False, precision=0.8)
    assert calibration.confidence("/name", "Ann", expit(-3)) == pytest.approx(0.5, abs=0.08)
    assert report["calibration_error"]["after"] < 0.08 < report["calibration_error"]["before"]
    assert calibration.review({"/name": 0.99, "/note": 0.0}) == []
    assert calibration.review({"/name": 0.1, "/note": 0.0}) == ["/name"]


def test_a_value_written_after_a_corrected_one_is_asked_for_again():
    def with_echo(calibration, row):
        entry = scored(calibration, row)
        entry["value"]["echo"], entry["confidence"]["/echo"] = entry["value"]["team"], 0.5
        return entry

    rows, labels = tickets(0, 100, bias=10)
    _, report = made(rows, [label | {"echo": label["team"]} for label in labels], with_echo)
    assert report["fields"]["/echo"]["accuracy"] == report["fields"]["/team"]["accuracy"]
    assert report["accuracy"]["after"] > 0.7


def test_failed_inputs_are_left_out_and_named():
    rows, labels = tickets(0, 40)

    def failing(calibration, row):
        return {"error": {"message": "Empty."}} if row[0] in rows[[0, 7], 0] else scored(calibration, row)

    _, report = made(rows, labels, failing)
    assert (report["inputs"], [each["index"] for each in report["failures"]]) == (38, [0, 7])


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        ([None, {"team": "Billing"}], {}, r'labels\[1\] has "Billing" at /team.*mean "billing"'),
        (["billing", None], {}, "a label is a whole answer"),
        ([{"tema": "billing"}] * 2, {}, "No label has any of the answers' fields: /team"),
        ([None, None], {"precision": 0.9}, "needs labels"),
        ([{"team": "a"}, {"team": "b"}], {}, r'labels\[0\] has "a".*\nlabels\[1\] has "b"'),
        ([None, None], {"class_shares": {"team": {}}}, 'They are "/team"'),
        ([None, None], {"class_shares": {"/team": {"biling": 0.5}}}, 'mean "billing"'),
        ([None, None], {"class_shares": {"/team": {"billing": 80}}}, "add up to 1"),
    ],
)
def test_a_sample_that_cannot_work_is_refused_with_its_cause(labels, options, cause):
    with pytest.raises(ApiError, match=cause):
        made(tickets(0, 2)[0], labels, **options)


def test_values_are_judged_as_json_and_a_missing_key_is_null():
    value = {"n": 1.0, "flag": True, "none": None, "extra": "x", "tags": ["b", "c"], "a/b": {"c": "d"}}
    label = {"n": 1, "flag": 1, "tags": ["a", "b"], "a/b": {"c": "d"}}
    pointers = ["/n", "/flag", "/none", "/extra", "/tags/0", "/tags/1", "/a~1b/c"]
    judged = judge({"value": value, "confidence": dict.fromkeys(pointers, 1)}, label)
    assert [each.pointer for each in judged if not each.is_right] == ["/flag", "/extra", "/tags/1"]
    assert unlabelled_fields([label | {"tags": []}], [{"value": value}]) == ["/extra"]


def test_a_row_that_lacks_a_value_is_wrong_however_sure_the_rest_is():
    def partial(calibration, row):
        return {"value": {"name": "Ann"}, "confidence": {"/name": 0.99}}

    calibration, report = made(range(50), [{"name": "Ann", "age": 7}] * 50, partial, score_fields=False, precision=0.8)
    assert (report["accuracy"]["after"], report["row_accuracy"]["after"], calibration.threshold) == (1, 0, None)
    assert report["confused"] == [{"field": "/age", "label": 7, "answer": None, "count": 50}]
    assert calibration.model_copy(update={"threshold": 0.5}).review({}) == [""]
