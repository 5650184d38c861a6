"""Each engine's scheduler as an H100 would have it, with a KV cache on paper, and the requests that it is sent."""

import copy
import json
import os
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any
from unittest.mock import patch

import torch
from vllm.config import SpeculativeConfig, VllmConfig
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.core.single_type_kv_cache_manager import register_all_kvcache_specs
from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheConfig, KVCacheGroupSpec
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from loadtests.contenders import NGRAM_CONFIG
from loadtests.h100.graphs import Graphs
from loadtests.workloads import Case
from strictserve.chat.output_format import OutputFormat
from strictserve.chat.renderer import Conversation, Renderer
from strictserve.chat.tools.config import read_tool_config
from strictserve.core.constraints import as_constraint
from strictserve.core.generation import EngineRequest, FreeEnding, GrammarEnding, Prompt, Sampling
from strictserve.core.settings import Settings
from strictserve.engine.client import sampling_params
from strictserve.engine.config import EngineSetup, install_hooks
from strictserve.engine.messages import HookSettings
from strictserve.serving.overruling.watcher import watch_for
from strictserve.workers.compiling import SchemaCompiler

FLAGS = "--max-num-seqs 256 --max-num-batched-tokens 8192 --long-prefill-token-threshold 0 --block-size 16"
# What is left of 80 GB beside the weights, at 128 KiB a token.
_BLOCKS = 27_000
_request_numbers = count()


@dataclass(frozen=True)
class Job:
    """A request, and the answer that the scripted model gives to it."""

    prompt: list[int]
    opening: tuple[int, ...]
    params: SamplingParams
    answer: list[int]
    """With the opening, and without the end token."""
    cache_salt: str | None = None

    def as_request(self, scheduler: Any, block_hasher: Any) -> Request:
        """What vLLM's input thread would hand to this scheduler."""
        name, tokens = str(next(_request_numbers)), [*self.prompt, *self.opening]
        request = Request(name, tokens, self.params, None, cache_salt=self.cache_salt, block_hasher=block_hasher)
        if request.use_structured_output:
            scheduler.structured_output_manager.grammar_init(request)
        return request


class Stock:
    """vLLM's defaults, with xgrammar and fixed whitespace. Its tool calls are unconstrained, as by default."""

    separators = (",", ":")

    def __init__(self, setup: EngineSetup, is_async: bool = True) -> None:
        self.vocabulary, self._tokenizer = setup.vocabulary, setup.tokenizer
        self._renderer = Renderer(setup.tokenizer, setup.config.model_config.max_model_len, vocabulary=self.vocabulary)
        self.config = config = copy.copy(setup.config)
        for part in ("scheduler", "cache", "parallel", "structured_outputs", "additional"):
            setattr(config, f"{part}_config", copy.copy(getattr(config, f"{part}_config")))
        config.scheduler_config.async_scheduling, config.scheduler_config.scheduler_cls = is_async, None
        config.cache_config.num_gpu_blocks = _BLOCKS
        self.graphs = Graphs(config, self._configure(config))

        register_all_kvcache_specs(config)
        block_size = config.cache_config.block_size
        spec = FullAttentionSpec(block_size=block_size, num_kv_heads=1, head_size=1, dtype=torch.float32)
        kv_cache = KVCacheConfig(_BLOCKS, [], [KVCacheGroupSpec(["layer"], spec)])
        scheduler_class = config.scheduler_config.get_scheduler_cls()
        manager = StructuredOutputManager(config)
        with patch.dict(os.environ, VLLM_USE_V2_MODEL_RUNNER="1"):
            self.scheduler = scheduler_class(config, kv_cache, manager, block_size, log_stats=True)

    def job(self, case: Case) -> Job:
        """Every engine gets the same prompt."""
        content = as_constraint("json_schema", case.schema, "schema") if case.schema else None
        tools = read_tool_config(copy.deepcopy(list(case.tools)), "auto", None)
        conversation = Conversation(case.messages(), content, tools, schema_in_prompt="none")
        prompt, output_format = self._renderer.chat(conversation)
        params, opening = self._params(case, prompt, output_format)
        params.update_from_generation_config({}, self.vocabulary.end_tokens[0])
        answer = self._tokenizer.encode(self._answer(case), add_special_tokens=False)
        return Job(prompt.tokens, opening, params, answer, case.cache_salt)

    def _configure(self, config: VllmConfig) -> dict[str, Any]:
        """Sets the engine's own options. Returns those of its compilation config, which choose the CUDA graphs."""
        config.structured_outputs_config.disable_any_whitespace = True
        return {}

    def _params(self, case: Case, prompt: Prompt, shape: OutputFormat) -> tuple[SamplingParams, tuple[int, ...]]:
        structured = None
        if case.schema:
            structured = StructuredOutputsParams(json=json.dumps(case.schema))
            structured._backend = "xgrammar"
        return SamplingParams(max_tokens=case.max_tokens, temperature=0, structured_outputs=structured), ()

    def _answer(self, case: Case) -> str:
        assert case.truth
        if case.schema:
            return json.dumps(case.truth, separators=self.separators, ensure_ascii=False)
        if not case.tools:
            return str(case.truth["text"])
        turn = {"role": "assistant", "content": "", "tool_calls": [{"function": call} for call in case.truth["calls"]]}
        before = self._tokenizer.apply_chat_template(case.messages(), tokenize=False, add_generation_prompt=True)
        whole = self._tokenizer.apply_chat_template([*case.messages(), turn], tokenize=False)
        return str(whole.removeprefix(before).partition(self._tokenizer.eos_token)[0])


class Ngram(Stock):
    """With n-gram drafts on the GPU, which keep asynchronous scheduling. Looking them up is taken to cost nothing.

    Its whitespace is free, so that its answers have the very tokens of an example in the prompt.
    """

    separators = (", ", ": ")

    def _configure(self, config: VllmConfig) -> dict[str, Any]:
        targets = {"target_model_config": config.model_config, "target_parallel_config": config.parallel_config}
        config.speculative_config = SpeculativeConfig(**NGRAM_CONFIG | {"method": "ngram_gpu"}, **targets)
        return {}


class Ours(Stock):
    watches = True
    """Whether it looks for overruled values, as the server always does. Turning that off shows what it costs."""
    separators = (", ", ": ")

    def __init__(self, setup: EngineSetup, is_async: bool = True) -> None:
        super().__init__(setup, is_async)
        self._compile = cache(SchemaCompiler(self.vocabulary))

    def _configure(self, config: VllmConfig) -> dict[str, Any]:
        install_hooks(config, HookSettings(True, True, Settings().grammar_cache_bytes))
        return {"cudagraph_mode": "FULL"}  # As `prefer_full_graphs` chooses on an H100.

    def _params(self, case: Case, prompt: Prompt, shape: OutputFormat) -> tuple[SamplingParams, tuple[int, ...]]:
        ending: FreeEnding | GrammarEnding = FreeEnding()
        opening: tuple[int, ...] = ()
        if constraint := shape.constraint:
            compiled = self._compile(constraint.schema, False, constraint.kind)
            watch = watch_for(compiled.types, shape, prompt, self.vocabulary) if self.watches else None
            ending, opening = GrammarEnding(compiled.grammar, compiled.opening, watch=watch), compiled.opening
        return sampling_params(EngineRequest(Prompt([]), case.max_tokens, Sampling(temperature=0), ending), {}), opening
