"""Computes only the logits that some mask in the batch allows.

The output layer can be a fifth of a small model's weights, and a closed field needs a few dozen of its rows.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from strictserve_grammar.analysis import unpack

# Past this share of the vocabulary, gathering rows costs more than the packed product with all of them.
_MAX_SHARE = 1 / 16


class NarrowHead:
    def __init__(self, model: Any) -> None:
        self._model, self._head = model, _output_layer(model)

    @classmethod
    def of(cls, model: Any) -> "NarrowHead | None":
        """None unless the output layer is one plain matrix, with a row for each token."""
        head = _output_layer(model)
        return cls(model) if hasattr(head, "cpu_linear") and head.weight.ndim == 2 else None

    @torch.inference_mode()
    def logits(self, hidden_states: torch.Tensor, masks: NDArray[np.int32] | None) -> torch.Tensor:
        """Right wherever any of the masks allows a token. With no masks, right everywhere."""
        head = self._head
        tokens = None if masks is None else _few_allowed(masks, int(len(head.weight) * _MAX_SHARE))
        if tokens is None:
            return self._model.compute_logits(hidden_states)

        def narrow_product(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
            offsets = None if bias is None else bias[tokens].float()
            narrow = torch.nn.functional.linear(inputs.float(), weight[tokens].float(), offsets)
            return narrow.new_zeros(len(inputs), len(weight)).index_copy_(1, tokens, narrow)

        # Only the product is swapped, so the model still scales and caps its logits in its own way.
        whole_product, head.cpu_linear = head.cpu_linear, narrow_product
        try:
            return self._model.compute_logits(hidden_states)
        finally:
            head.cpu_linear = whole_product


def _output_layer(model: Any) -> Any:
    """Inside LoRA's wrapper, if it has one. An adapter's change is added to the product afterwards."""
    head = getattr(model, "lm_head", None)
    return getattr(head, "base_layer", head)


def _few_allowed(masks: NDArray[np.int32], most: int) -> torch.Tensor | None:
    bits = unpack(np.bitwise_or.reduce(masks))
    return torch.from_numpy(bits.nonzero()[0]) if np.count_nonzero(bits) <= most else None
