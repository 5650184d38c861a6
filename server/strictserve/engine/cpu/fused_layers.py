"""Uses vLLM's fused CPU kernels in a model that is not compiled, where each would be several small operations."""

from functools import partial
from typing import Any

import torch
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.layernorm import RMSNorm

# The kernels take whole vectors only.
_VECTOR_WIDTH = 32


def fuse_layers(model: torch.nn.Module) -> None:
    layer: Any
    for layer in model.modules():
        if type(layer) is RMSNorm and layer.has_weight and layer.variance_size_override is None:
            layer.forward = partial(_normalise, layer)
        elif type(layer) is SiluAndMul:
            layer.forward = partial(_gate, layer)


def _normalise(layer: Any, x: torch.Tensor, residual: torch.Tensor | None = None) -> Any:
    weight = layer.weight
    if residual is None or not (_is_plain(x, weight.dtype) and _is_plain(residual, weight.dtype)):
        return layer.forward_native(x, residual)
    torch.ops._C.fused_add_rms_norm.default(x, residual, weight, layer.variance_epsilon)
    return x, residual


def _gate(layer: Any, x: torch.Tensor) -> torch.Tensor:
    if not _is_plain(x, x.dtype):
        return layer.forward_native(x)
    out = x.new_empty((len(x), x.shape[1] // 2))
    torch.ops._C.silu_and_mul.default(out, x)
    return out


def _is_plain(x: torch.Tensor, dtype: torch.dtype) -> bool:
    return x.dtype == dtype and x.ndim == 2 and x.is_contiguous() and x.shape[1] % _VECTOR_WIDTH == 0
