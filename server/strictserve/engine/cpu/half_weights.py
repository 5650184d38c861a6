"""Keeps a 16-bit checkpoint's matrices in 16 bits on a CPU that computes in float32.

A pass over a few tokens waits for memory, so half the bytes take about half the time. The sums stay in float32.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from vllm.model_executor.layers import utils as layer_utils

# float16 holds a bfloat16 weight exactly unless it is next to zero. A true float32 matrix is far past this.
_MAX_RELATIVE_CHANGE = 1e-6


@contextmanager
def half_weights() -> Iterator[None]:
    """Applies to the layers that are loaded inside it."""
    usual = layer_utils.dispatch_cpu_unquantized_gemm

    def dispatch(layer: Any, remove_weight: bool) -> None:
        if not (product := half_product(layer.weight.data)):
            usual(layer, remove_weight)
            return
        layer.cpu_linear = lambda x, weight, bias: product(x) if bias is None else product(x).add_(bias)
        if remove_weight:
            layer.weight = torch.nn.Parameter(torch.empty(0), requires_grad=False)

    layer_utils.dispatch_cpu_unquantized_gemm = dispatch
    try:
        yield
    finally:
        layer_utils.dispatch_cpu_unquantized_gemm = usual


def half_product(weight: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor] | None:
    if "fbgemm" not in torch.backends.quantized.supported_engines or not survives_halving(weight):
        return None
    packed = torch.ops.quantized.linear_prepack_fp16(weight, None)
    product = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda inputs: product(inputs, packed)


def survives_halving(weight: torch.Tensor) -> bool:
    if weight.dtype != torch.float32 or weight.ndim != 2 or weight.is_meta or not weight.numel():
        return False
    change = (weight.half().float() - weight).abs_().max()
    return bool(change <= _MAX_RELATIVE_CHANGE * weight.abs().max())
