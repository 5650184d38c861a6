"""The Triton kernels, and the copy that feeds them."""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray

from strictserve_kernels.bits import INTEGER_TYPE_AND_MINUS_INFINITY

TOKENS_PER_PROGRAM = 4096


@triton.jit
def mask_kernel(
    logits: tl.tensor,
    jobs: tl.tensor,
    row_stride: tl.tensor,
    width: tl.tensor,
    word_count: tl.tensor,
    MINUS_INFINITY: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Mask one block of one row. It only stores, so the logits are never read."""
    job = jobs + tl.program_id(0).to(tl.int64) * (word_count + 1)
    row = tl.load(job + word_count).to(tl.int64)
    tokens = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    word_indices = tokens >> 5
    words = tl.load(job + word_indices, mask=word_indices < word_count, other=0)
    disallowed = ((words >> (tokens & 31)) & 1) == 0
    tl.store(logits + row * row_stride + tokens, MINUS_INFINITY, mask=disallowed & (tokens < width))


@triton.jit
def measure_kernel(
    logits: tl.tensor,
    jobs: tl.tensor,
    measured: tl.tensor,
    row_stride: tl.tensor,
    width: tl.tensor,
    word_count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Find one row's likeliest token, and the share of its probability that the mask removes, in one reading."""
    job = jobs + tl.program_id(0).to(tl.int64) * (word_count + 1)
    row = logits + tl.load(job + word_count).to(tl.int64) * row_stride
    # Each lane keeps a running softmax of its own, so the loop needs no reduction. The start is finite, or a lane
    # that has seen only minus infinity would compute NaN.
    highest = tl.full([BLOCK], -1e30, tl.float32)
    likeliest = tl.zeros([BLOCK], tl.int32)
    whole = tl.zeros([BLOCK], tl.float32)
    removed = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        tokens = start + tl.arange(0, BLOCK)
        values = tl.load(row + tokens, mask=tokens < width).to(tl.float32)
        values = tl.where(tokens < width, values, -float("inf"))
        words = tl.load(job + (tokens >> 5), mask=(tokens >> 5) < word_count, other=0)
        likeliest = tl.where(values > highest, tokens, likeliest)
        higher = tl.maximum(highest, values)
        scale, weights = tl.exp(highest - higher), tl.exp(values - higher)
        whole = whole * scale + weights
        removed = removed * scale + tl.where(((words >> (tokens & 31)) & 1) == 0, weights, 0.0)
        highest = higher
    top = tl.max(highest, 0)
    token = tl.min(tl.where(highest == top, likeliest, width - 1), 0)
    scales = tl.exp(highest - top)
    word = tl.load(job + (token >> 5), mask=(token >> 5) < word_count, other=0)
    share = tl.where(((word >> (token & 31)) & 1) == 0, tl.sum(removed * scales, 0) / tl.sum(whole * scales, 0), 0.0)
    tl.store(measured + 2 * tl.program_id(0), token.to(tl.float32))
    tl.store(measured + 2 * tl.program_id(0) + 1, share)


class GpuKernel:
    """Copies masks on a side stream, beside the forward pass, and masks on the current one. The host never waits."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._copy_stream = torch.cuda.Stream(device)

    def __call__(
        self, logits: torch.Tensor, masks: NDArray[np.int32], rows: Sequence[int], measure: bool
    ) -> torch.Tensor | None:
        # The host may be steps ahead of the GPU, so buffers of our own could be overwritten while in use. Torch's
        # caching allocators reuse the pinned one only once its copy has ended, and the device one only once
        # the stream given to record_stream has passed the kernel.
        with torch.cuda.device(self._device):
            staged = _pack_jobs(masks, rows, pinned=True)
            with torch.cuda.stream(self._copy_stream):
                jobs = staged.to(self._device, non_blocking=True)
            compute_stream = torch.cuda.current_stream()
            compute_stream.wait_stream(self._copy_stream)
            jobs.record_stream(compute_stream)
            return _launch(logits, jobs, measure)


def mask_in_interpreter(
    logits: torch.Tensor, masks: NDArray[np.int32], rows: Sequence[int], measure: bool
) -> torch.Tensor | None:
    return _launch(logits, _pack_jobs(masks, rows, pinned=False), measure)


def _pack_jobs(masks: NDArray[np.int32], rows: Sequence[int], pinned: bool) -> torch.Tensor:
    """A job is a mask's words and then its row number, so that one copy carries both."""
    jobs = torch.empty((len(rows), masks.shape[1] + 1), dtype=torch.int32, device="cpu", pin_memory=pinned)
    table = jobs.numpy()
    table[:, :-1] = masks
    table[:, -1] = rows
    return jobs


def _launch(logits: torch.Tensor, jobs: torch.Tensor, measure: bool) -> torch.Tensor | None:
    width, measured = logits.shape[1], None
    sizes = (logits.stride(0), width, jobs.shape[1] - 1)
    if measure:
        measured = logits.new_empty((len(jobs), 2), dtype=torch.float32)
        measure_kernel[(len(jobs),)](logits, jobs, measured, *sizes, TOKENS_PER_PROGRAM, num_warps=16)
    integer_type, minus_infinity = INTEGER_TYPE_AND_MINUS_INFINITY[logits.dtype]
    grid = (len(jobs), triton.cdiv(width, TOKENS_PER_PROGRAM))
    mask_kernel[grid](logits.view(integer_type), jobs, *sizes, minus_infinity, TOKENS_PER_PROGRAM)
    return measured
