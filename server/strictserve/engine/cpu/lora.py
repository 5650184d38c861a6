"""vLLM's CPU kernels take a base-model token's adapter index, -1, for the last adapter's, and apply that one."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from vllm.lora.ops.torch_ops import lora_ops
from vllm.lora.punica_wrapper import punica_cpu


@cache
def leave_base_tokens_unadapted() -> None:
    for module in (lora_ops, punica_cpu):
        for name in ("bgmv_expand", "bgmv_expand_slice"):
            setattr(module, name, _for_adapted_rows(getattr(module, name)))


def _for_adapted_rows(expand: Callable[..., None]) -> Callable[..., None]:
    def masked(inputs: torch.Tensor, weights: Any, output: Any, indices: torch.Tensor, *args: Any, **more: Any) -> None:
        expand(inputs * (indices >= 0).unsqueeze(1), weights, output, indices, *args, **more)

    return masked
