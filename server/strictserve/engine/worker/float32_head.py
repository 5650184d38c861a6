"""Has the output layer give float32 logits, whatever the model's dtype.

Between 16 and 32, where likely tokens' logits often lie, bfloat16's steps are an eighth: 13% in odds.
"""

from typing import Any

import torch
from vllm.model_executor.layers.logits_processor import LogitsProcessor

from strictserve.engine.cpu.half_weights import half_product

_HALF_TYPES = (torch.bfloat16, torch.float16)


def use_float32_head(model: Any) -> None:
    """A quantized output layer is left as it is."""
    for owner in list(model.modules()):
        head, processor = _layer(owner, "lm_head"), _layer(owner, "logits_processor")
        is_plain = type(getattr(head, "quant_method", None)).__name__.startswith("Unquantized")
        if not (is_plain and isinstance(processor, LogitsProcessor) and head.weight.dtype in _HALF_TYPES):
            continue
        if hasattr(head, "cpu_linear"):
            head.cpu_linear = _cpu_product(head.weight.float())  # vLLM's own way would convert it in every pass.
        else:
            processor.head_dtype = torch.float32  # The same product, with its sums left unrounded.


def _layer(owner: Any, name: str) -> Any:
    layer = getattr(owner, name, None)
    return getattr(layer, "base_layer", layer)  # Inside LoRA's wrapper.


def _cpu_product(matrix: torch.Tensor) -> Any:
    product = half_product(matrix) or (lambda inputs: torch.nn.functional.linear(inputs, matrix))
    return lambda inputs, weight, bias: product(inputs.float()) if bias is None else product(inputs.float()) + bias
