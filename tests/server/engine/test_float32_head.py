"""A bfloat16 model's logits are not rounded to bfloat16."""

from types import SimpleNamespace

import pytest
import torch
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod

from strictserve.engine.worker.float32_head import use_float32_head


@pytest.mark.parametrize("is_cpu_layer", [True, False])
def test_logits_are_as_exact_as_the_hidden_states_allow(is_cpu_layer):
    torch.manual_seed(0)
    states, weight = torch.randn(3, 64).bfloat16(), torch.randn(128, 64).bfloat16()
    head = SimpleNamespace(weight=weight, quant_method=UnquantizedEmbeddingMethod())
    if is_cpu_layer:
        head.cpu_linear = torch.nn.functional.linear
    processor = LogitsProcessor.__new__(LogitsProcessor)  # Its constructor wants a running engine's configuration.
    torch.nn.Module.__init__(processor)
    processor.head_dtype = torch.bfloat16
    model = torch.nn.Module()
    model.lm_head, model.logits_processor = head, processor

    use_float32_head(model)
    exact = states.float() @ weight.float().T
    assert (exact.bfloat16() - exact).abs().max() > 0.03
    assert (processor._apply_head(head, states, None) - exact).abs().max() < 1e-4
