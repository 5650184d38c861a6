"""Checks of the mask kernels that need only torch, NumPy and triton. Each raises AssertionError on a fault."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from strictserve_kernels import Masker

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
SAME_SIZE_INTEGERS = {2: torch.int16, 4: torch.int32}
# None, few, half, most and all tokens allowed: between them they take every branch of the CPU kernel.
ALLOWED_SHARES = (0.0, 0.004, 0.5, 0.996, 1.0)


class Layout(NamedTuple):
    name: str
    width: int
    words: int
    margin: int = 0  # Columns on either side of the logits, which must not change.


LAYOUTS = (
    Layout("one token", width=1, words=1),
    Layout("whole words", width=4096, words=128),
    Layout("last word partly used", width=4099, words=129),
    Layout("padded vocabulary", width=8300, words=100),
    Layout("mask wider than the logits", width=1001, words=200),
    Layout("mask of no words", width=40, words=0),
    Layout("column slice", width=5003, words=157, margin=3),
    Layout("real vocabulary", width=50257, words=1571),
)


def random_masks(rng: np.random.Generator, words: int, allowed_shares: Sequence[float]) -> NDArray[np.int32]:
    bits = rng.random((len(allowed_shares), words * 32), dtype=np.float32) < np.array(allowed_shares)[:, None]
    return np.packbits(bits, axis=1, bitorder="little").view(np.int32)


def random_logits(rng: np.random.Generator, height: int, width: int, dtype: torch.dtype) -> torch.Tensor:
    """Random bits, so NaNs of every payload and subnormals, with infinities and negative zeros added."""
    noise = rng.integers(0, 256, (height, width * dtype.itemsize), dtype=np.uint8)
    logits = torch.from_numpy(noise).view(dtype)
    for start, value in enumerate((torch.inf, -torch.inf, torch.nan, -0.0)):
        logits[:, start::11] = value
    return logits


def mask_plainly(logits: torch.Tensor, masks: NDArray[np.int32], rows: Sequence[int]) -> None:
    """The reference."""
    for mask, row in zip(masks.tolist(), rows, strict=True):
        disallowed = [t for t in range(logits.shape[1]) if t // 32 >= len(mask) or not mask[t // 32] >> t % 32 & 1]
        logits[row, disallowed] = -torch.inf


def assert_same_bits(actual: torch.Tensor, expected: torch.Tensor, case: str) -> None:
    integers = SAME_SIZE_INTEGERS[expected.element_size()]
    wrong = (actual.cpu().view(integers) != expected.view(integers)).nonzero()
    if len(wrong):
        raise AssertionError(f"{case}: {len(wrong)} logits differ from the reference, the first at {wrong[0].tolist()}")


def check_layout(device: torch.device, dtype: torch.dtype, layout: Layout) -> None:
    rng = np.random.default_rng(0)
    rows = [6, 0, 3, 4, 1]  # Out of order, and rows 2 and 5 must not change.
    masks = random_masks(rng, layout.words, ALLOWED_SHARES)
    masks.flags.writeable = False
    columns = slice(layout.margin, layout.margin + layout.width)
    expected = random_logits(rng, 7, layout.width + 2 * layout.margin, dtype)
    with torch.inference_mode():
        actual = expected.to(device, copy=True)
        Masker(device).apply(actual[:, columns], masks, rows)
    mask_plainly(expected[:, columns], masks, rows)
    assert_same_bits(actual, expected, f"{layout.name}, {dtype}")


def check_measuring(device: torch.device, dtype: torch.dtype, layout: Layout) -> None:
    """The likeliest token and the removed share, against a plain softmax before and after the mask."""
    rng = np.random.default_rng(0)
    rows = [6, 0, 3, 4, 1]
    masks = random_masks(rng, layout.words, ALLOWED_SHARES)
    wide = torch.from_numpy(rng.normal(0, 4, (7, layout.width + 2 * layout.margin))).to(dtype)
    columns = slice(layout.margin, layout.margin + layout.width)
    before, after = wide[:, columns].float(), wide[:, columns].clone()
    mask_plainly(after, masks, rows)
    likeliest = before.argmax(1)
    removed = (before.softmax(1) * after.isinf()).sum(1) * after[range(7), likeliest].isinf()
    actual = wide.to(device, copy=True)[:, columns]
    measured = Masker(device).apply(actual, masks, rows, measure=True)
    assert measured is not None
    torch.testing.assert_close(measured.cpu(), torch.stack([likeliest.float(), removed], 1)[rows], rtol=0, atol=1e-4)
    assert_same_bits(actual, after, f"{layout.name}, {dtype}, measured")


def check_layouts(device: torch.device) -> Iterator[str]:
    for dtype, layout in itertools.product(DTYPES, LAYOUTS):
        check_layout(device, dtype, layout)
        check_measuring(device, dtype, layout)
        yield f"{layout.name}, {dtype}"


def check_running_ahead(device: torch.device) -> None:
    """Queue many steps behind a busy GPU, overwriting the masks after each: none may wait, or see another's mask."""
    rng = np.random.default_rng(0)
    steps, rows, words = 32, [2, 0, 1], 200
    masks = [random_masks(rng, words, [0.5] * len(rows)) for _ in range(steps)]
    expected = [random_logits(rng, len(rows), words * 32, torch.float32) for _ in range(steps)]
    masker = Masker(device)
    reused = np.empty_like(masks[0])

    # The first round compiles the kernel and fills torch's allocators, either of which may wait for the GPU.
    for _ in range(2):
        actual = [logits.to(device) for logits in expected]
        torch.cuda.synchronize(device)
        torch.cuda._sleep(2_000_000_000)  # Clock cycles: about a second.
        slept = torch.cuda.current_stream(device).record_event()
        for logits, step_masks in zip(actual, masks, strict=True):
            reused[:] = step_masks
            masker.apply(logits, reused, rows)
        host_waited = slept.query()
        torch.cuda.synchronize(device)

    if host_waited:
        raise AssertionError("the host waited for the GPU")
    for step in range(steps):
        mask_plainly(expected[step], masks[step], rows)
        assert_same_bits(actual[step], expected[step], f"step {step} queued behind a busy GPU")
