"""Whether `extract` notices that its inputs are unlike a calibration's."""

from random import Random

import pytest

from strictserve.cli.calibration.drift import drift_note
from strictserve.features.calibration.input_profile import profile_of

COMMON = ["I", "my", "the", "is", "please", "help", "with", "a", "why", "not", "can", "you", "it", "was", "today"]
TOPICS = [
    ["card", "arrive", "post", "waiting", "week", "delivery"],
    ["charge", "fee", "refund", "twice", "money", "statement"],
    ["pin", "blocked", "forgot", "reset", "code", "locked"],
]


def inbox(seed, rows, shares=(1, 1, 1), length=1):
    random = Random(seed)
    topics = random.choices(TOPICS, shares, k=rows)
    words = [random.sample(COMMON, random.randint(3, 9)) + random.sample(topic, 3) for topic in topics]
    return [" ".join(each * length) for each in words]


def is_noted(made_on, texts):
    return drift_note({"inputs": profile_of(made_on).model_dump()}, texts) is not None


@pytest.mark.parametrize("rows", [8, 60, 700])
def test_inputs_drawn_as_the_sample_was_get_no_note(rows):
    assert not any(is_noted(inbox(seed, 60), sorted(inbox(100 + seed, rows))) for seed in range(8))


@pytest.mark.parametrize("change", [{"shares": (1, 1, 1)}, {"shares": (1, 8, 1)}, {"shares": (8, 1, 1), "length": 4}])
def test_another_mix_of_classes_or_another_length_gets_one(change):
    assert all(is_noted(inbox(seed, 100, shares=(8, 1, 1)), inbox(100 + seed, 100, **change)) for seed in range(4))


def test_too_few_inputs_or_a_calibration_without_a_profile_get_none():
    assert not is_noted(inbox(0, 60), ["Bonjour"] * 4) and is_noted(inbox(0, 60), ["Bonjour"] * 10)
    assert drift_note({"version": 1}, inbox(0, 60)) is None
