"""Each scheduler with just enough of vLLM around it to run: a KV cache on paper, and requests."""

import json
import os
import random
from functools import cache
from itertools import count
from typing import Any
from unittest.mock import patch

import torch
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.utils.hashing import get_hash_fn_by_name
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import register_all_kvcache_specs
from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheConfig, KVCacheGroupSpec
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from strictserve.core.generation import EngineRequest, GrammarEnding, Prompt, Sampling
from strictserve.core.settings import Settings
from strictserve.engine.client import sampling_params
from strictserve.engine.config import configure
from strictserve.engine.scheduler.schedulers import MaskingScheduler
from strictserve.workers.compiling import SchemaCompiler

_BLOCK_TOKENS = 16  # A GPU's default.


class StockRig:
    scheduler_class: Any = Scheduler
    separators = (",", ":")  # vLLM's fixed whitespace.

    def __init__(self, model: str, batch: int, prompt_tokens: int) -> None:
        flags = f"--max-num-seqs {batch} --max-num-batched-tokens 8192 --block-size {_BLOCK_TOKENS}"
        setup = configure([model, *flags.split()], Settings())
        config, self.vocabulary = setup.config, setup.vocabulary
        config.structured_outputs_config.disable_any_whitespace = True
        config.cache_config.num_gpu_blocks = blocks = batch * 64
        register_all_kvcache_specs(config)
        spec = FullAttentionSpec(block_size=_BLOCK_TOKENS, num_kv_heads=1, head_size=1, dtype=torch.float32)
        kv_cache = KVCacheConfig(blocks, [], [KVCacheGroupSpec(["layer"], spec)])
        self._manager = StructuredOutputManager(config)
        with patch.dict(os.environ, VLLM_USE_V2_MODEL_RUNNER="1"):  # As on a GPU.
            self.scheduler = self.scheduler_class(config, kv_cache, self._manager, _BLOCK_TOKENS, log_stats=True)

        hash_function = get_hash_fn_by_name(config.cache_config.prefix_caching_hash_algo)
        init_none_hash(hash_function)
        self._block_hasher = get_request_block_hasher(_BLOCK_TOKENS, hash_function)
        self._prompt_tokens = prompt_tokens
        self._numbers = count()

    def request(self, schema: Any, max_tokens: int) -> Request:
        constraint = StructuredOutputsParams(json=json.dumps(schema))
        constraint._backend = "xgrammar"
        request = self._request(SamplingParams(max_tokens=max_tokens, structured_outputs=constraint), ())
        self._manager.grammar_init(request)
        return request

    def runner_output(self, tokens: dict[str, list[int]]) -> ModelRunnerOutput:
        places = {request_id: place for place, request_id in enumerate(tokens)}
        return ModelRunnerOutput(req_ids=list(tokens), req_id_to_index=places, sampled_token_ids=list(tokens.values()))

    def _request(self, params: SamplingParams, opening: tuple[int, ...]) -> Request:
        number = next(self._numbers)
        prompt = random.Random(number).choices(range(100, 1000), k=self._prompt_tokens)
        params.update_from_generation_config({}, self.vocabulary.end_tokens[0])
        return Request(str(number), [*prompt, *opening], params, None, block_hasher=self._block_hasher)


class OurRig(StockRig):
    scheduler_class = MaskingScheduler
    separators = (", ", ": ")

    def __init__(self, model: str, batch: int, prompt_tokens: int) -> None:
        super().__init__(model, batch, prompt_tokens)
        self._compile = cache(SchemaCompiler(self.vocabulary))

    def request(self, schema: Any, max_tokens: int) -> Request:
        compiled = self._compile(json.dumps(schema), False)
        job = EngineRequest(Prompt([]), max_tokens, Sampling(), GrammarEnding(compiled.grammar, compiled.opening))
        return self._request(sampling_params(job, {}), compiled.opening)
