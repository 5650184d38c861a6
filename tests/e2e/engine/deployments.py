"""Runs jumps and drafts on tiny, randomly initialised models of other families, with adapters, drafters and connectors.

python -m tests.e2e.engine.deployments OUTPUT_FOLDER v1|v2 DEPLOYMENT...
"""

import copy
import json
import sys
from pathlib import Path
from unittest.mock import MagicMock

from strictserve.core.admission import RequestContext, current_request
from tests.e2e.engine.kept_states import kept_states
from tests.e2e.engine.scenarios import ASYNC, SCHEMA, SYNC, Bench, choose_runner, in_forks
from tests.support.adapters import save_random_adapter

_SIZES = {
    **{"vocab_size": 320, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "eos_token_id": 2},
    **{"num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 512, "initializer_range": 0.15},
}
_DELTA_NET = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32}
_DELTA_NET |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
ARCHITECTURES = {
    "llama": {"num_hidden_layers": 7},  # EAGLE-3 reads three different layers.
    "mistral": {"sliding_window": 16},
    "qwen2": {"num_nextn_predict_layers": 1},
    "nemotron_h": {
        **{"layers_block_type": ["mamba", "attention", "mlp"], "hybrid_override_pattern": "M*-", "head_dim": 32},
        **{"num_hidden_layers": 3, "mamba_num_heads": 4, "mamba_head_dim": 32, "n_groups": 1, "ssm_state_size": 16},
    },
    "granitemoehybrid": {
        **{"layer_types": ["mamba", "attention"], "num_local_experts": 0, "shared_intermediate_size": 128},
        **{"mamba_n_heads": 4, "mamba_d_state": 16, "attention_multiplier": 0.2},
    },
    "qwen3_5_text": _DELTA_NET,
    "qwen3_next": _DELTA_NET | {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
}
# vLLM's CPU kernels for the gated delta rule take nothing else.
BFLOAT16 = ["--dtype", "bfloat16"]
NO_CACHE = "--no-enable-prefix-caching"


def _drafter(method, **more):
    return ["--speculative-config", json.dumps({"method": method, "num_speculative_tokens": 2, **more})]


_DRAFT_MODELS = {"eagle": "EagleLlamaForCausalLM", "eagle3": "Eagle3LlamaForCausalLM", "mtp": "MiMoMTPModel"}
_RANDOM = {"draft_load_config": {"load_format": "dummy"}}
_CONNECTOR = {"kv_connector": "ExampleConnector", "kv_role": "kv_both"}
_CONNECTOR |= {"kv_connector_extra_config": {"shared_storage_path": "FOLDER/kv"}}
_ADAPTED = ["--lora-modules", "random=FOLDER/adapter"]
# Each has the scheduler that the V1 runner is tested with, and its other flags. The V2 runner gets a GPU's scheduler.
_FAMILIES = {
    "nemotron": ("nemotron_h", ASYNC, []),
    "granite": ("granitemoehybrid", SYNC, [NO_CACHE]),
    "qwen3.5": ("qwen3_5_text", ASYNC, BFLOAT16),
    "qwen3-next": ("qwen3_next", SYNC, BFLOAT16),
    "sliding-window": ("mistral", SYNC, []),
    "lora": ("llama", SYNC, _ADAPTED),
    "eagle": ("llama", SYNC, _drafter("eagle", model="FOLDER", **_RANDOM)),
    "eagle3": ("llama", SYNC, _drafter("eagle3", model="FOLDER", **_RANDOM)),
    "mtp": ("qwen2", ASYNC, _drafter("mtp", **_RANDOM)),
    "draft-model": ("llama", SYNC, _drafter("draft_model", model="FOLDER")),
    "connector": ("llama", SYNC, [NO_CACHE, "--kv-transfer-config", json.dumps(_CONNECTOR)]),
}
DEPLOYMENTS = {
    f"{runner}-{name}": (model_type, [scheduler if runner == "v1" else ASYNC, *flags])
    for runner in ("v1", "v2")
    for name, (model_type, scheduler, flags) in _FAMILIES.items()
}
# Its last block has 29 tokens or more, whatever the hybrid.
TRUNK = list(range(40, 101))


def small_tokenizer():
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    bytes_and_words = ByteLevelBPETokenizer()
    texts, special = [json.dumps(SCHEMA)], ["<pad>", "<s>", "</s>"]
    bytes_and_words.train_from_iterator(texts, _SIZES["vocab_size"], 1, show_progress=False, special_tokens=special)
    return PreTrainedTokenizerFast(tokenizer_object=bytes_and_words._tokenizer, eos_token="</s>")


def save_model(model_type, folder):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **_SIZES | ARCHITECTURES[model_type])
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for layer in model.modules():
        if hasattr(layer, "time_step_limit"):
            layer.time_step_limit = (0.0, float("inf"))  # As in vLLM. transformers clamps Nemotron's.
    model.save_pretrained(folder)
    small_tokenizer().save_pretrained(folder)
    if model_type == "qwen2":  # MiMo is Qwen2 with a layer for multi-token prediction.
        file = folder / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"architectures": ["MiMoForCausalLM"]}))
    return model


def run_deployment(output_file, model_type, flags):
    from vllm import ModelRegistry

    from strictserve.engine.scheduler.costs import PassCost

    folder = output_file.with_name(f"{output_file.name}-model")
    model = save_model(model_type, folder)
    if model_type == "qwen3_5_text" and sys.modules.get("torchvision", True) is None:
        # vLLM's module imports the image processors, which a text model never calls. A CPU install cannot load them.
        sys.modules |= {f"torchvision{part}": MagicMock() for part in ("", ".transforms", ".transforms.v2")}
    # vLLM would start a process to look at each class that it has not loaded.
    drafters = [name for method, name in _DRAFT_MODELS.items() if f'"{method}"' in " ".join(flags)]
    for name in [*json.loads((folder / "config.json").read_text())["architectures"], *drafters]:
        ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())
    room = ["--num-gpu-blocks-override", "64", "--max-model-len", "256", "--kv-cache-memory-bytes", str(1 << 27)]
    # The answers cross the ends of blocks, and later runs find the first prompt cached.
    prompts = [list(range(100, 210)), list(range(250, 270))]
    adapter = (
        save_random_adapter(str(folder), folder / "adapter", 0.5, adapts_head=True) if _ADAPTED[0] in flags else None
    )
    bench = Bench([*room, *(flag.replace("FOLDER", str(folder)) for flag in flags)], str(folder))
    bench.scheduler.make_spec_decoding_stats = lambda *args, **kwargs: setattr(bench, "drafted", True)
    # As if tokens were nearly free, so that a draft follows at once on a rejected one.
    bench.scheduler.costs.pin(PassCost(fixed=1000, per_token=1, per_request=1))
    models = [with_adapter(model, adapter, bench, prompts[0]) if adapter else model, model]
    free_blocks = bench.scheduler.kv_cache_manager.block_pool.get_num_free_blocks()

    runs = {"together": bench.run(*(bench.constrained(prompt, max_tokens=100) for prompt in prompts))}
    # A random model copies nothing, so it is given predictions. They go wrong twice, so a state is restored twice over.
    texts = [bench.engine.tokenizer.decode(each["opening"] + each["tokens"]) for each in runs["together"]["requests"]]
    wrong = [text.replace('"legs": ', '"legs": 1').replace('"colour": "', '"colour": "x') for text in texts]
    jobs = [bench.constrained(prompt, 100, prediction=text) for prompt, text in zip(prompts, wrong, strict=True)]
    current_request.set(RequestContext(api_key_number=1))  # Or one draft could hold the whole answer again.
    # vLLM's example connector cannot resume a request: it looks for KV that it never stored.
    runs["preempted"] = bench.run(jobs[0], preempt_after_tokens=None if bench.scheduler.connector else 12)
    if bench.makes_drafts:
        current_request.set(RequestContext(api_key_number=2))
        runs["predicted"] = kept_states(bench, *jobs)
    for result in (result for run in runs.values() for result in run["requests"]):
        tokens = result["opening"] + result["tokens"]
        result["text"] = bench.engine.tokenizer.decode(tokens, skip_special_tokens=True)
        logits = reference_logits(models[prompts.index(result["prompt"])], result["prompt"], tokens)
        rows = zip(logits[len(result["opening"]) :], result["logits"], strict=True)
        result["expected"] = [[float(row[token]) for token, _ in candidates] for row, candidates in rows]
        result["expected_unmasked"] = logits.log_softmax(-1)[range(len(tokens)), tokens].tolist()

    branches = []
    if bench.scheduler.vllm_config.model_config.is_hybrid and NO_CACHE not in flags:
        bench.branch((TRUNK, [0]), trunk=True)
        branches = bench.branch(([*TRUNK, 200], [7, 300]), ([*TRUNK, 201, 202], [40, 41]))
    for branch in branches:
        branch["expected"] = reference_logits(model, branch["prompt"], [0])[0, branch["tokens"]].tolist()
    bench.engine.step()  # The scheduler forgets finished requests when it plans the next pass.
    lost_blocks = free_blocks - bench.scheduler.kv_cache_manager.block_pool.get_num_free_blocks()
    report = {"runs": runs, "drafted": bench.drafted, "branches": branches, "lost_blocks": lost_blocks}
    output_file.write_text(json.dumps(report))


def reference_logits(model, prompt, answer):
    import torch

    with torch.inference_mode():
        return model(torch.tensor([prompt + answer]), use_cache=False).logits[0, len(prompt) - 1 : -1]


def with_adapter(model, folder, bench, prompt):
    """Has the bench use the adapter for this prompt alone. Returns a copy of the model with the adapter merged in."""
    from safetensors.torch import load_file
    from vllm.lora.request import LoRARequest

    add_request = bench.engine.add_request

    def add_adapted(name, inputs, params):
        is_adapted = inputs["prompt_token_ids"][: len(prompt)] == prompt
        add_request(name, inputs, params, lora_request=LoRARequest("random", 1, str(folder)) if is_adapted else None)

    bench.engine.add_request = add_adapted
    merged, matrices = copy.deepcopy(model), load_file(folder / "adapter_model.safetensors")
    for name, layer in merged.named_modules():
        if (first := matrices.get(f"base_model.model.{name}.lora_A.weight")) is not None:
            layer.weight.data += matrices[f"base_model.model.{name}.lora_B.weight"] @ first
    return merged


if __name__ == "__main__":
    folder, runner, *names = sys.argv[1:]
    choose_runner(runner)
    in_forks((run_deployment, Path(folder, name), *DEPLOYMENTS[name]) for name in names)
