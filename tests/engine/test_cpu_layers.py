import torch

from strictserve.engine.half_weights import survives_halving


def test_only_a_16_bit_checkpoint_is_kept_in_16_bits():
    weight = torch.randn(64, 64, generator=torch.Generator().manual_seed(0))
    assert survives_halving(weight.bfloat16().float())
    assert survives_halving(weight.half().float())
    assert not survives_halving(weight)
    assert not survives_halving((weight * 1e6).bfloat16().float())  # Past float16's range.
    assert not survives_halving((weight * 1e-6).bfloat16().float())
    assert not survives_halving(weight.bfloat16())
