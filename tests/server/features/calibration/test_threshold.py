"""The threshold's guarantee, on rows whose true precision is known at every threshold."""

import numpy as np
import pytest

from strictserve.features.calibration.threshold import fewest_rows, find_threshold, rows_needed


def draw(seed, rows, chance):
    random = np.random.default_rng(seed)
    confidence = random.random(rows)
    return confidence, random.random(rows) < chance(confidence)


@pytest.mark.parametrize("rows", [300, 1000])
def test_the_precision_is_missed_no_more_often_than_the_risk(rows):
    # A row is right as often as its confidence says, so the precision above t is (1 + t) / 2.
    thresholds = [find_threshold(*draw(seed, rows, lambda each: each), 0.8, 0.1) for seed in range(400)]
    found = [each for each in thresholds if each is not None]
    assert len(found) > 200 and np.median(found) < 0.85
    assert sum(each < 0.6 for each in found) <= 0.1 * len(thresholds)


def test_rows_that_all_fall_just_short_seldom_give_a_threshold():
    found = [find_threshold(*draw(seed, 600, lambda _: 0.79), 0.8, 0.1) is not None for seed in range(400)]
    assert np.mean(found) <= 0.1


def test_right_rows_pass_from_the_number_that_is_stated():
    assert fewest_rows(0.9, 0.1) == 22
    assert find_threshold(np.linspace(0.5, 1, 22), np.ones(22), 0.9, 0.1) == 0.5
    assert find_threshold(np.linspace(0.5, 1, 21), np.ones(21), 0.9, 0.1) is None
    assert 22 <= rows_needed(np.linspace(0.5, 1, 10), np.ones(10), 0.9, 0.1) <= 24


def test_rows_of_equal_confidence_are_accepted_together():
    assert find_threshold(np.ones(100), np.arange(100) < 50, 0.9, 0.1) is None


def test_no_size_is_promised_where_the_surest_rows_fall_short():
    assert rows_needed(np.linspace(1, 0, 100), np.arange(100) % 2, 0.9, 0.1) is None
