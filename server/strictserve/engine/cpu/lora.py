"""Replaces vLLM's LoRA kernels for CPUs with plain matrix products.

vLLM's kernels copy an adapter's matrices for every token, which makes a long prompt or a draft several times slower.
They also take a base-model token's adapter index, -1, for the last adapter's, and apply that one.
"""

import torch
from vllm.lora.ops.torch_ops import lora_ops
from vllm.lora.punica_wrapper import punica_cpu


def replace_lora_kernels() -> None:
    for module in (lora_ops, punica_cpu):
        module.bgmv_shrink, module.bgmv_expand, module.bgmv_expand_slice = shrink, expand, expand_slice


def shrink(
    inputs: torch.Tensor, weights: torch.Tensor, output: torch.Tensor, indices: torch.Tensor, scaling: float = 1.0
) -> None:
    """Each row of `output` becomes that row of `inputs` times the A matrix of the adapter that `indices` names."""
    slots, rank = len(weights), weights.shape[-2]
    by_slot = inputs.to(output.dtype) @ weights.reshape(slots * rank, -1).to(output.dtype).T
    chosen = (by_slot.view(len(inputs), slots, rank) * _is_in_slot(indices, slots)).sum(1)
    output[:, :rank] = scaling * chosen


def expand(
    inputs: torch.Tensor, weights: torch.Tensor, output: torch.Tensor, indices: torch.Tensor, add_inputs: bool = True
) -> None:
    # The adapter and the model may pad their outputs differently.
    width = min(weights.shape[-2], output.shape[1])
    expand_slice(inputs, weights[..., :width, :], output, indices, 0, width, add_inputs)


def expand_slice(
    inputs: torch.Tensor,
    weights: torch.Tensor,
    output: torch.Tensor,
    indices: torch.Tensor,
    slice_offset: int,
    slice_size: int,
    add_inputs: bool = True,
) -> None:
    """The same for the B matrices, into some of the output's columns."""
    columns = output[:, slice_offset : slice_offset + slice_size]
    if not add_inputs:
        columns.zero_()
    by_slot = inputs.to(output.dtype).unsqueeze(1) * _is_in_slot(indices, len(weights))
    for slot, matrix in enumerate(weights):
        columns.addmm_(by_slot[:, slot], matrix.reshape(matrix.shape[-2:]).to(output.dtype).T)


def _is_in_slot(indices: torch.Tensor, slots: int) -> torch.Tensor:
    return (indices.unsqueeze(1) == torch.arange(slots)).unsqueeze(2)
