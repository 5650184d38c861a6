import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_checks import (
    DTYPES,
    LAYOUTS,
    assert_same_bits,
    check_layout,
    check_measuring,
    mask_plainly,
    random_logits,
    random_masks,
)
from strictserve_kernels import Masker

CPU = torch.device("cpu")


def assert_matches_reference(logits, masks, rows):
    actual, expected = logits.clone(), logits.clone()
    Masker(CPU).apply(actual, masks, rows)
    mask_plainly(expected, masks, rows)
    assert_same_bits(actual, expected, "the CPU kernel")


def test_bits_count_from_the_lowest_of_the_first_word():
    logits = torch.zeros(1, 70)
    Masker(CPU).apply(logits, np.array([[0b101 - (1 << 31), 0b10]], np.int32), [0])
    assert logits[0].isfinite().nonzero().flatten().tolist() == [0, 2, 31, 33]
    assert logits[0, 1] == -torch.inf


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.name)
def test_layout_matches_the_reference(dtype, layout):
    check_layout(CPU, dtype, layout)
    check_measuring(CPU, dtype, layout)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    dtype=st.sampled_from(DTYPES),
    width=st.integers(1, 700),
    words=st.integers(0, 24),
    jobs=st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 0.01, 0.03, 0.5, 0.97, 0.99, 1])), max_size=6),
    seed=st.integers(0, 1000),
)
def test_any_batch_matches_the_reference(dtype, width, words, jobs, seed):
    rng = np.random.default_rng(seed)
    masks = random_masks(rng, words, [share for _, share in jobs])
    assert_matches_reference(random_logits(rng, 4, width, dtype), masks, [row for row, _ in jobs])


@pytest.mark.parametrize("share", [0.005, 0.995])
def test_a_remembered_mask_follows_changes_to_its_array_and_to_the_width(share):
    rng = np.random.default_rng(0)
    masks = random_masks(rng, 100, [share])
    for width in (3200, 3200, 1500, 3200):
        assert_matches_reference(random_logits(rng, 1, width, torch.float32), masks, [0])
    masks[0, 50] ^= 1
    assert_matches_reference(random_logits(rng, 1, 3200, torch.float32), masks, [0])


def test_masks_need_not_be_contiguous():
    rng = np.random.default_rng(0)
    masks = np.asfortranarray(random_masks(rng, 40, [0.005, 0.5, 0.995]))[:, ::2]
    assert_matches_reference(random_logits(rng, 3, 640, torch.float32), masks, [0, 1, 2])


ONE_MASK = np.zeros((1, 2), np.int32)


@pytest.mark.parametrize(
    ("logits", "masks", "rows", "cause"),
    [
        (torch.zeros(2, 64, device="meta"), ONE_MASK, [0], "logits are on meta"),
        (torch.zeros(2, 64, dtype=torch.float64), ONE_MASK, [0], "not torch.float64"),
        (torch.zeros(64), ONE_MASK, [0], "logits must be 2-D"),
        (torch.zeros(64, 2).T, ONE_MASK, [0], "contiguous"),
        (torch.zeros(2, 64), ONE_MASK[0], [0], "not 1-D int32"),
        (torch.zeros(2, 64), ONE_MASK.astype(np.int64), [0], "not 2-D int64"),
        (torch.zeros(2, 64), ONE_MASK, [0, 1], "1 masks for 2 rows"),
        (torch.zeros(2, 64), ONE_MASK, [2], "row 2 is outside"),
        (torch.zeros(2, 64), ONE_MASK, [-1], "row -1 is outside"),
    ],
)
def test_bad_input_names_its_cause(logits, masks, rows, cause):
    with pytest.raises(ValueError, match=cause):
        Masker(CPU).apply(logits, masks, rows)


def test_other_devices_are_refused():
    with pytest.raises(ValueError, match="no mask kernel for meta"):
        Masker(torch.device("meta"))
