import pytest
import torch

from tests.support.models import tokenizer


@pytest.fixture(autouse=True)
def importable_vllm():
    tokenizer()  # Hides the media packages.


def test_only_a_16_bit_checkpoint_is_kept_in_16_bits():
    from strictserve.engine.cpu.half_weights import survives_halving

    weight = torch.randn(64, 64, generator=torch.Generator().manual_seed(0))
    assert survives_halving(weight.bfloat16().float())
    assert survives_halving(weight.half().float())
    assert not survives_halving(weight)
    assert not survives_halving((weight * 1e6).bfloat16().float())  # Past float16's range.
    assert not survives_halving((weight * 1e-6).bfloat16().float())
    assert not survives_halving(weight.bfloat16())


@pytest.mark.skipif(not torch.__version__.endswith("+cpu"), reason="these kernels are in vLLM's CPU build")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("width", [96, 20])
def test_fused_layers_give_what_the_plain_ones_do(dtype, width):
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.model_executor.layers.activation import SiluAndMul
    from vllm.model_executor.layers.layernorm import RMSNorm

    from strictserve.engine.cpu.fused_layers import fuse_layers

    with set_current_vllm_config(VllmConfig()):
        norm, gate = layers = torch.nn.ModuleList([RMSNorm(width, dtype=dtype), SiluAndMul()]).requires_grad_(False)
    fuse_layers(layers)
    x, residual, weights = torch.randn(3, 5, width, generator=torch.Generator().manual_seed(0)).to(dtype)
    norm.weight.copy_(weights[0])
    close = {"atol": 0, "rtol": 4 * torch.finfo(dtype).eps}
    torch.testing.assert_close(gate(x), gate.forward_native(x), **close)
    expected = norm.forward_native(x.clone(), residual.clone())
    torch.testing.assert_close(norm(x, residual), expected, **close)
