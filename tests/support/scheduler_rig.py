"""Our scheduler with just enough of vLLM around it to run: a KV cache on paper, and requests."""

import json
from functools import cache
from itertools import count

import torch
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

BLOCK_TOKENS = 32
PROMPT = list(range(100, 108))


class SchedulerRig:
    def __init__(self, model, sequences):
        flags = f"--max-num-seqs {sequences} --max-num-batched-tokens 8192 --no-enable-prefix-caching"
        setup = configure([model, *flags.split(), "--block-size", str(BLOCK_TOKENS)], Settings(drafts=False))
        config, self._vocabulary = setup.config, setup.vocabulary
        config.cache_config.num_gpu_blocks = blocks = sequences * 64
        register_all_kvcache_specs(config)
        spec = FullAttentionSpec(block_size=BLOCK_TOKENS, num_kv_heads=1, head_size=1, dtype=torch.float32)
        kv_cache = KVCacheConfig(blocks, [], [KVCacheGroupSpec(["layer"], spec)])
        self.scheduler = MaskingScheduler(config, kv_cache, StructuredOutputManager(config), BLOCK_TOKENS)
        self._compile = cache(SchemaCompiler(self._vocabulary))
        self._numbers = count()

    def choices(self, pattern, n, max_tokens):
        """The engine's requests for one caller's request with a regex."""
        ending = GrammarEnding(self._compile(json.dumps(pattern), False, "regex").grammar)
        job, requests = EngineRequest(Prompt([]), max_tokens, Sampling(), ending), []
        for _ in range(n):
            params = sampling_params(job, {})
            params.update_from_generation_config({}, self._vocabulary.end_tokens[0])
            requests.append(Request(str(next(self._numbers)), PROMPT.copy(), params, None))
        return requests


def runner_output(tokens):
    places = {request_id: place for place, request_id in enumerate(tokens)}
    return ModelRunnerOutput(req_ids=list(tokens), req_id_to_index=places, sampled_token_ids=list(tokens.values()))
