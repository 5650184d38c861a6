"""Checks a batch of masks and hands it to the device's kernel."""

import os
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from strictserve_kernels.bits import INTEGER_TYPE_AND_MINUS_INFINITY

Kernel = Callable[[torch.Tensor, NDArray[np.int32], Sequence[int], bool], torch.Tensor | None]


class Masker:
    """Sets the logits of disallowed tokens to minus infinity, on one device."""

    def __init__(self, device: torch.device) -> None:
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        self._device = torch.device("cpu") if device.type == "cpu" else device
        self._kernel = _choose_kernel(self._device)

    def apply(
        self, logits: torch.Tensor, masks: NDArray[np.int32], rows: Sequence[int], measure: bool = False
    ) -> torch.Tensor | None:
        """Apply `masks[i]` to `logits[rows[i]]`, in place.

        Token t is allowed if bit t % 32 of word t // 32 is set; tokens past the mask's width are not. On a GPU
        the work is queued on the current stream, and the caller may overwrite `masks` as soon as this returns.

        With `measure`, it returns two float32 numbers for each mask, on the logits' device: the token that was the
        likeliest, and the share of the probability that the mask removed. The share is 0 if that token is allowed.
        """
        self._check(logits, masks, rows)
        if len(rows) == 0 or logits.shape[1] == 0:
            return logits.new_zeros((len(rows), 2), dtype=torch.float32) if measure else None
        return self._kernel(logits, masks, rows, measure)

    def _check(self, logits: torch.Tensor, masks: NDArray[np.int32], rows: Sequence[int]) -> None:
        if logits.device != self._device:
            raise ValueError(f"logits are on {logits.device}, but this masker is for {self._device}")
        if logits.dtype not in INTEGER_TYPE_AND_MINUS_INFINITY:
            raise ValueError(f"logits must be float32, float16 or bfloat16, not {logits.dtype}")
        if logits.ndim != 2:
            raise ValueError(f"logits must be 2-D, not {logits.ndim}-D")
        height, width = logits.shape
        if width > 1 and logits.stride(1) != 1:
            raise ValueError("each row of logits must be contiguous")
        if masks.ndim != 2 or masks.dtype != np.int32:
            raise ValueError(f"masks must be 2-D int32, not {masks.ndim}-D {masks.dtype}")
        if len(masks) != len(rows):
            raise ValueError(f"got {len(masks)} masks for {len(rows)} rows")
        for row in rows:
            if not 0 <= row < height:
                raise ValueError(f"row {row} is outside logits of {height} rows")


def _choose_kernel(device: torch.device) -> Kernel:
    # Triton and Numba are each imported only where they run.
    if device.type == "cuda":
        from strictserve_kernels.gpu import GpuKernel

        return GpuKernel(device)
    if device.type != "cpu":
        raise ValueError(f"no mask kernel for {device.type}: use cpu or cuda")
    if os.environ.get("TRITON_INTERPRET") == "1":
        from strictserve_kernels.gpu import mask_in_interpreter

        return mask_in_interpreter
    from strictserve_kernels.cpu import mask_on_cpu

    return mask_on_cpu
