"""Builds vLLM's configuration from its own flags, with our hooks in it."""

import ctypes
import os
from dataclasses import dataclass
from typing import Any

import torch
from vllm.config import CompilationMode, CUDAGraphMode, VllmConfig
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.lora.request import LoRARequest
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.platforms import current_platform
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser

from strictserve.core.errors import StartError
from strictserve.core.limits import MAX_CANDIDATES
from strictserve.core.settings import DEFAULT_MODEL, Settings
from strictserve.engine.adapters import read_adapters
from strictserve.engine.cpu.machine import Machine
from strictserve.engine.cuda_host import CudaHost
from strictserve.engine.messages import HookSettings
from strictserve.engine.vocabulary import load_tokenizer, load_vocabulary
from strictserve_grammar import TokenizerError, Vocabulary

_REFUSED_FLAGS = {
    "scheduler_cls": "our own scheduler computes the masks",
    "worker_cls": "our own worker applies the masks",
    "skip_tokenizer_init": "masks need the tokenizer",
    "reasoning_parser": "a constraint holds from an answer's first token",
    "structured_outputs_config": "our grammar service takes the place of vLLM's",
}
# tests/e2e/engine/deployments.py compares these with plain transformers. An MoE variant differs in its MLPs alone.
_JUMPING_HYBRIDS = {
    "nemotron_h",
    "granitemoehybrid",
    "qwen3_next",
    "qwen3_5_text",
    "qwen3_5_moe_text",
}
# Every attention kernel's block is a multiple of this.
_HYBRID_MATCH_TOKENS = 16
_JUMPING_DRAFTERS = {None, "ngram", "eagle", "eagle3", "mtp", "draft_model"}


@dataclass(frozen=True)
class EngineSetup:
    arguments: AsyncEngineArgs
    config: VllmConfig
    tokenizer: Any
    vocabulary: Vocabulary
    forces_opening: bool
    jumps_off_because: str | None
    drafts_off_because: str | None
    adapters: dict[str, LoRARequest]

    @property
    def takes_images(self) -> bool:
        model = self.config.model_config
        if not model.supports_multimodal_inputs:
            return False
        return bool(MULTIMODAL_REGISTRY.get_processing_info(model).allowed_mm_limits.get("image"))


def configure(flags: list[str], settings: Settings) -> EngineSetup:
    arguments, modules = _parse(flags)
    adapters = read_adapters(modules, arguments.served_model_name or [arguments.model])
    try:
        config = arguments.create_engine_config(usage_context=UsageContext.OPENAI_API_SERVER)
        cached_tokenizer_from_config(config.model_config)
    except (ValueError, OSError, RuntimeError) as error:
        raise StartError(f"cannot set up {arguments.model}: {error}") from None
    try:
        tokenizer, vocabulary = load_tokenizer(config.model_config), load_vocabulary(config.model_config)
    except TokenizerError as error:
        raise StartError(f"cannot mask the tokens of {config.model_config.tokenizer}: {error}") from None
    if reason := _why_unmaskable(config):
        raise StartError(f"cannot enforce constraints with {reason}.")

    if current_platform.is_cpu() and config.compilation_config.mode == CompilationMode.NONE:
        # The sampler compiles its own kernels even so: a minute's stall, and a failure without a C++ compiler.
        os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")
    if 0 <= config.model_config.max_logprobs < MAX_CANDIDATES:
        config.model_config.max_logprobs = MAX_CANDIDATES  # For branches. Callers keep the operator's limit.
    _share_prompts_closely(config)
    jumps_off_because = _why_no_jumps(config) if settings.jump_forward else "--no-jump-forward"
    drafts_off_because = (_why_no_drafts(config) or jumps_off_because) if settings.drafts else "--no-drafts"
    if not jumps_off_because and arguments.compilation_config.cudagraph_mode is None and _has_flash_attention_3(config):
        prefer_full_graphs(config)
    install_hooks(config, HookSettings(not jumps_off_because, not drafts_off_because, settings.grammar_cache_bytes))
    return EngineSetup(
        arguments, config, tokenizer, vocabulary, settings.jump_forward, jumps_off_because, drafts_off_because, adapters
    )


def install_hooks(config: VllmConfig, settings: HookSettings) -> None:
    scheduler = "AsyncMaskingScheduler" if config.scheduler_config.async_scheduling else "MaskingScheduler"
    config.scheduler_config.scheduler_cls = f"strictserve.engine.scheduler.schedulers.{scheduler}"
    worker = "cpu.worker.MaskingCpuWorker" if current_platform.is_cpu() else "worker.gpu.MaskingGpuWorker"
    config.parallel_config.worker_cls = f"strictserve.engine.{worker}"
    settings.store_in(config.additional_config)


def prefer_full_graphs(config: VllmConfig) -> None:
    """By default vLLM keeps its full CUDA graphs for passes of one token a request, which a jump or a draft is not.

    If the attention backend turns out not to support this mode, vLLM's worker goes back to the default by itself.
    """
    compilation = config.compilation_config
    if compilation.cudagraph_mode == CUDAGraphMode.FULL_AND_PIECEWISE and compilation.splitting_ops_contain_attention():
        compilation.cudagraph_mode = CUDAGraphMode.FULL


def describe(setup: EngineSetup) -> str:
    model, kv_bytes = setup.config.model_config, setup.config.cache_config.kv_cache_memory_bytes
    facts = [
        f"{model.model} on {current_platform.device_type}",
        str(model.dtype).removeprefix("torch."),
        f"context {model.max_model_len}",
        f"KV cache {kv_bytes / 2**30:.1f} GiB" if kv_bytes else "KV cache sized by vLLM",
        f"jump-forward off ({setup.jumps_off_because})" if setup.jumps_off_because else "jump-forward on",
        f"drafts off ({setup.drafts_off_because})" if setup.drafts_off_because else "drafts on",
    ]
    return ", ".join(facts)


def _parse(flags: list[str]) -> tuple[AsyncEngineArgs, list[str]]:
    """vLLM's arguments, and the LoRA modules, which are a flag of its server."""
    if not (current_platform.is_cpu() or current_platform.is_cuda()):
        raise StartError("this build of vLLM finds no NVIDIA GPU. To serve on a CPU, install strictserve[cpu].")
    parser = FlexibleArgumentParser(prog="strictserve serve", usage="strictserve serve [MODEL] [flags]")
    parser.add_argument("model_name", nargs="?")
    parser.add_argument("--lora-modules", nargs="+", action="extend", default=[])
    AsyncEngineArgs.add_cli_args(parser)
    # Every request carries its images' tensors, so vLLM's cache of them would only take memory.
    parser.set_defaults(model=DEFAULT_MODEL, mm_processor_cache_gb=0)
    machine = Machine.detect() if current_platform.is_cpu() else None
    if machine:
        parser.set_defaults(**machine.engine_defaults())
    else:
        host = CudaHost.detect(*_cuda_versions())
        host.prepare()
        parser.set_defaults(**host.engine_defaults())

    options = parser.parse_args(flags)
    if machine:
        workers = options.tensor_parallel_size * options.pipeline_parallel_size // max(1, options.nnodes)
        for name, value in machine.thread_variables(max(1, workers)).items():
            os.environ.setdefault(name, value)
    for name, reason in _REFUSED_FLAGS.items():
        if getattr(options, name) != parser.get_default(name):
            raise StartError(f"--{name.replace('_', '-')} cannot be used: {reason}.")
    options.model = options.model_name or options.model
    options.enable_lora = options.enable_lora or bool(options.lora_modules)
    return AsyncEngineArgs.from_cli_args(options), options.lora_modules


def _cuda_versions() -> tuple[int, int]:
    """The major version of CUDA that torch was built for, and the newest that the driver runs."""
    # Unlike NVML, the library itself answers for a forward-compatibility package too. This call starts no context.
    driver = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(driver))
    except OSError as error:
        raise StartError(f"the NVIDIA driver's library cannot be loaded: {error}") from None
    return int(str(torch.version.cuda).partition(".")[0]), driver.value // 1000


def _has_flash_attention_3(config: VllmConfig) -> bool:
    """Whether vLLM will choose that backend, which can run passes of any shape in a full CUDA graph."""
    model, attention = config.model_config, config.attention_config
    is_plain = not (model.is_hybrid or model.is_attention_free or model.is_multimodal_model or model.use_mla)
    is_chosen = attention.backend is None and attention.flash_attn_version is None and model.dtype != torch.float32
    is_alone = config.parallel_config.data_parallel_size == 1 and not (
        config.speculative_config or config.kv_transfer_config
    )
    return bool(
        is_plain and is_chosen and is_alone and current_platform.is_cuda() and current_platform.is_device_capability(90)
    )


def _share_prompts_closely(config: VllmConfig) -> None:
    """A hybrid's blocks have hundreds of tokens, and each branch of a score would compute the last one again."""
    model, cache = config.model_config, config.cache_config
    is_tested = model.is_hybrid and model.hf_text_config.model_type in _JUMPING_HYBRIDS
    if is_tested and cache.enable_prefix_caching and not (config.speculative_config or config.kv_transfer_config):
        cache.prefix_match_unit = cache.prefix_match_unit or _HYBRID_MATCH_TOKENS


def _why_unmaskable(config: VllmConfig) -> str | None:
    model = config.model_config
    if model.runner_type != "generate" or model.is_diffusion or model.is_encoder_decoder:
        return f"{model.model}, which is not a decoder that writes one token after another"
    if getattr(config.speculative_config, "enable_adaptive_verification", False):
        return "adaptive verification, which moves a request's logits where the masks cannot follow"
    return None


def _why_no_jumps(config: VllmConfig) -> str | None:
    """Each of these keeps state about a request's tokens that we have not shown to survive a jump."""
    model, drafter = config.model_config, getattr(config.speculative_config, "method", None)
    if model.is_hybrid or model.is_attention_free:
        if drafter:
            return "speculative decoding on a model with recurrent state"
        if model.hf_text_config.model_type not in _JUMPING_HYBRIDS:
            return f"the recurrent state of {model.hf_text_config.model_type} is untested"
    if config.parallel_config.pipeline_parallel_size > 1:
        return "pipeline parallelism"
    if drafter not in _JUMPING_DRAFTERS:
        return f"speculative decoding with {drafter} is untested"
    return None


def _why_no_drafts(config: VllmConfig) -> str | None:
    """Each of these cannot take a rejected token back, or counts on one row of logits for a request."""
    model, parallel = config.model_config, config.parallel_config
    reasons = {
        "--speculative-config makes its own": config.speculative_config,
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "context parallelism": parallel.prefill_context_parallel_size * parallel.decode_context_parallel_size > 1,
        "a KV connector": config.kv_transfer_config,
        "--logits-processors": model.logits_processors,
        "--watermark-config": config.watermark_config,
        "--kv-sharing-fast-prefill": config.cache_config.kv_sharing_fast_prefill,
        "--enable-batch-sharded-sampling": parallel.enable_batch_sharded_sampling,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)
