"""Asks vLLM's own dispatcher which CUDA graph a pass would run in, with no GPU."""

import copy
from typing import Any
from unittest import mock

import torch
from vllm.config import CompilationConfig, CUDAGraphMode, VllmConfig
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.worker.gpu import cudagraph_utils
from vllm.v1.worker.utils import get_uniform_decode_token_count


class Graphs:
    """The graphs that the V2 runner captures with FlashAttention 3, which supports every mode."""

    def __init__(self, config: VllmConfig, compilation: dict[str, Any]) -> None:
        config = copy.copy(config)
        config.model_config = copy.copy(config.model_config)
        config.model_config.enforce_eager = False
        config.compilation_config = CompilationConfig(**{"cudagraph_mode": "FULL_AND_PIECEWISE", **compilation})
        config._set_cudagraph_sizes()
        mode, query_length = config.compilation_config.cudagraph_mode, 1 + config.num_speculative_tokens
        with mock.patch.multiple(cudagraph_utils, get_pp_group=mock.DEFAULT, current_platform=mock.DEFAULT):
            self._manager = cudagraph_utils.CudaGraphManager(config, torch.device("cpu"), mode, query_length)
        self._manager._graphs_captured = True

    def pick(self, step: SchedulerOutput, prefilling: list[str]) -> tuple[bool, int]:
        """Whether the pass runs in a full graph, and how many tokens it computes with the graph's padding."""
        scheduled, drafts = step.num_scheduled_tokens, step.scheduled_spec_decode_tokens
        requests, tokens, longest = len(scheduled), step.total_num_scheduled_tokens, max(scheduled.values())
        # The runner treats one new token of a prompt as a decode.
        only_decodes = all(scheduled[name] - len(drafts.get(name, ())) == 1 for name in prefilling)
        uniform = get_uniform_decode_token_count(requests, tokens, longest, only_decodes)
        graph = self._manager.dispatch(requests, tokens, uniform, 0, None if prefilling else longest)
        return graph.cg_mode == CUDAGraphMode.FULL, graph.num_tokens
