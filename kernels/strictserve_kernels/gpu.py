"""The Triton kernel, and the copy that feeds it."""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray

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


class GpuKernel:
    """Copies masks on a side stream, beside the forward pass, and masks on the current one. The host never waits."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._copy_stream = torch.cuda.Stream(device)

    def __call__(
        self, logits: torch.Tensor, masks: NDArray[np.int32], rows: Sequence[int], minus_infinity: int
    ) -> None:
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
            _launch(logits, jobs, minus_infinity)


def mask_in_interpreter(
    logits: torch.Tensor, masks: NDArray[np.int32], rows: Sequence[int], minus_infinity: int
) -> None:
    _launch(logits, _pack_jobs(masks, rows, pinned=False), minus_infinity)


def _pack_jobs(masks: NDArray[np.int32], rows: Sequence[int], pinned: bool) -> torch.Tensor:
    """A job is a mask's words and then its row number, so that one copy carries both."""
    jobs = torch.empty((len(rows), masks.shape[1] + 1), dtype=torch.int32, device="cpu", pin_memory=pinned)
    table = jobs.numpy()
    table[:, :-1] = masks
    table[:, -1] = rows
    return jobs


def _launch(logits: torch.Tensor, jobs: torch.Tensor, minus_infinity: int) -> None:
    width = logits.shape[1]
    grid = (len(jobs), triton.cdiv(width, TOKENS_PER_PROGRAM))
    mask_kernel[grid](logits, jobs, logits.stride(0), width, jobs.shape[1] - 1, minus_infinity, TOKENS_PER_PROGRAM)
