"""Lists the names that our hooks need and a copy of vLLM lacks. It reads vLLM's source, and imports none of it.

python -m tests.server.engine.vllm_names FOLDER  # The folder that holds vllm/, such as an unpacked wheel
"""

import ast
import sys
from functools import cache
from pathlib import Path

ENGINE = Path(__file__).parents[3] / "server/strictserve/engine"

# Imports are found in our source. These are the members that we override or write, and the private ones that we read.
# A renamed one would otherwise fail silently: an override is never called, and a write makes a new attribute.
MEMBERS = {
    "config.compilation:CompilationConfig": "cudagraph_mode",
    "config.cache:CacheConfig": "prefix_match_unit",
    "config.model:ModelConfig": "max_logprobs",
    "config.parallel:ParallelConfig": "worker_cls",
    "config.scheduler:SchedulerConfig": "scheduler_cls",
    "distributed.device_communicators.shm_broadcast:SpinCondition": "busy_loop_s wait",
    "engine.arg_utils:EngineArgs": "enable_lora model",
    "lora.ops.torch_ops.lora_ops": "bgmv_expand bgmv_expand_slice bgmv_shrink",
    "lora.punica_wrapper.punica_cpu": "bgmv_expand bgmv_expand_slice bgmv_shrink",
    "model_executor.custom_op:CustomOp": "forward",
    "model_executor.layers.logits_processor:LogitsProcessor": "head_dtype",
    "model_executor.layers.utils": "cpu_linear dispatch_cpu_unquantized_gemm weight",
    "model_executor.models.llama:LlamaForCausalLM": "compute_logits",
    "v1.core.block_pool:BlockPool": "_insert_block_hash",
    "v1.core.kv_cache_manager:KVCacheManager": "allocate_slots cache_blocks empty_kv_cache_blocks",
    "v1.core.single_type_kv_cache_manager:SingleTypeKVCacheManager": "num_cached_block",
    "v1.core.sched.output:NewRequestData": "block_ids",
    "v1.core.sched.output:SchedulerOutput": "kv_cache_block_copies new_block_ids_to_zero total_num_scheduled_tokens",
    "v1.core.sched.scheduler:Scheduler": """
        _free_request _get_local_prefix_cache_hit _get_new_block_ids_to_zero _preempt_request _update_after_schedule
        add_request current_step get_grammar_bitmask grammar_compile_error_reqs has_requests
        make_spec_decoding_stats max_num_active_reqs max_num_scheduled_tokens
        need_mamba_block_aligned_split prev_step_scheduled_req_ids running schedule shutdown
        update_from_output waiting
    """,
    "v1.engine:EngineCoreOutput": "ec_transfer_params finish_reason new_logprobs new_token_ids stop_reason",
    "v1.engine.async_llm:AsyncLLM": "shutdown",
    "v1.engine.core:EngineCore": "step_with_batch_queue",
    "v1.engine.core_client:AsyncMPClient": "call_utility_async",
    "v1.request:Request": """
        drop_stale_output is_prefill_chunk next_decode_eligible_step num_computed_tokens num_output_placeholders
        num_stale_output_tokens priority spec_token_ids status structured_output_request
    """,
    "v1.structured_output:StructuredOutputManager": "_grammar_bitmask",
    "v1.structured_output.backend_types:StructuredOutputGrammar": """
        accept_tokens fill_bitmask is_terminated reset rollback validate_tokens
    """,
    "v1.structured_output.request:StructuredOutputRequest": "_grammar grammar",
    "v1.worker.cpu_worker:CPUWorker": "",
    "v1.worker.gpu_worker:Worker": "execute_model get_kv_cache_spec load_model sample_tokens",
    # The V1 runner
    "v1.worker.gpu_input_batch:CachedRequestState": "output_token_ids prev_num_draft_len",
    "v1.worker.gpu_input_batch:InputBatch": """
        generators is_token_ids num_tokens_no_spec prev_req_id_to_index prev_sampled_token_ids token_ids_cpu
    """,
    "v1.worker.gpu_model_runner:GPUModelRunner": """
        _bookkeeping_sync _sample discard_request_mask execute_model_state sample_tokens
    """,
    "v1.worker.lora_model_runner_mixin:LoRAModelRunnerMixin": "set_active_loras",
    # The V2 runner
    "v1.worker.gpu.lora_utils:LoraState": "make_lora_inputs",
    "v1.worker.gpu.model_runner": "sort_batch_req_ids",
    "v1.worker.gpu.model_states.mamba_hybrid:MambaHybridModelState": "postprocess_state",
    "v1.worker.gpu.input_batch:InputBatch": "expanded_idx_mapping expanded_local_pos logits_indices",
    "v1.worker.gpu.sample.output:SamplerOutput": "logprobs_tensors sampled_token_ids",
    "v1.worker.gpu.mm.rope:RopeState": "prepare_positions",
    "v1.worker.gpu.model_runner:GPUModelRunner": "sample structured_outputs_worker update_requests",
    "v1.worker.gpu.sample.penalties:PenaltiesState": "_new_penalties_reqs",
    "v1.worker.gpu.states:RequestState": "all_token_ids draft_tokens num_computed_tokens prefill_len total_len",
    "v1.worker.gpu.structured_outputs:StructuredOutputsWorker": "apply_grammar_bitmask",
}


def our_modules():
    return {path.relative_to(ENGINE).as_posix(): ast.parse(path.read_text()) for path in sorted(ENGINE.rglob("*.py"))}


def missing_names(folder):
    """Each as `module:name` or `module:Class.member`."""
    missing = set()
    for node in (node for tree in our_modules().values() for node in ast.walk(tree)):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "vllm":
            for name in (alias.name for alias in node.names):
                if not (_parse(folder, f"{node.module}.{name}") or name in defined_names(_parse(folder, node.module))):
                    missing.add(f"{node.module}:{name}")
    for owner, members in MEMBERS.items():
        module, _, class_name = f"vllm.{owner}".partition(":")
        scope = _parse(folder, module)
        if scope and class_name:
            scope = next((node for node in scope.body if getattr(node, "name", None) == class_name), None)
        if scope is None:
            missing.add(f"vllm.{owner}")
        else:
            missing.update(f"vllm.{owner}.{name}" for name in set(members.split()) - defined_names(scope))
    return sorted(missing)


@cache
def defined_names(scope):
    """What a module or class defines, imports or assigns. A function's own variables do not count."""
    names = set()

    def visit(node, is_local):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.add(node.attr)
        elif not is_local and isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif not is_local and isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif not is_local and isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        for child in ast.iter_child_nodes(node):
            visit(child, is_local or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))

    if scope:
        visit(scope, False)
    return names


@cache
def _parse(folder, module):
    path = Path(folder, *module.split("."))
    files = [file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()]
    return ast.parse(files[0].read_text()) if files else None


if __name__ == "__main__":
    print(*missing_names(sys.argv[1]) or ["No name is missing."], sep="\n")
