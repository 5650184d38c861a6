"""The output layer's shortcut. `test_jumps` checks its logits in the real engine."""

from types import SimpleNamespace

import numpy as np
import torch

from strictserve.engine.cpu.narrow_head import NarrowHead


class CappedModel:
    def __init__(self):
        weight = torch.randn(640, 8, generator=torch.Generator().manual_seed(0))
        self.lm_head = SimpleNamespace(weight=weight, cpu_linear=torch.nn.functional.linear)

    def compute_logits(self, hidden_states):
        return torch.tanh(self.lm_head.cpu_linear(hidden_states, self.lm_head.weight, torch.arange(640) / 640))


def test_only_the_allowed_rows_are_computed_when_they_are_few():
    model, hidden = CappedModel(), torch.ones(2, 8)
    head, whole = NarrowHead.of(model), model.compute_logits(hidden)
    masks = np.zeros((2, 20), np.int32)
    masks[0, 0], masks[1, 19] = 0b110, -(1 << 31)

    narrow = head.logits(hidden, masks)
    assert narrow[0].nonzero().flatten().tolist() == [1, 2, 639]
    torch.testing.assert_close(narrow[:, [1, 2, 639]], whole[:, [1, 2, 639]])
    masks[1, 5:10] = -1
    assert torch.equal(head.logits(hidden, masks), whole)
    assert torch.equal(head.logits(hidden, None), whole)


def test_a_quantised_output_layer_is_left_alone():
    assert NarrowHead.of(SimpleNamespace(lm_head=SimpleNamespace())) is None
