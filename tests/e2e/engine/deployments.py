"""Runs jumps on tiny, randomly initialised models of other architectures, and beside vLLM's drafters and connectors.

python -m tests.e2e.engine.deployments OUTPUT_FOLDER v1|v2 DEPLOYMENT...
"""

import json
import sys
from pathlib import Path
from unittest.mock import MagicMock

from strictserve.core.admission import RequestContext, current_request
from tests.e2e.engine.scenarios import ASYNC, SCHEMA, SYNC, Bench, choose_runner, in_forks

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
# Its CPU kernel for Mamba 2 fails at a prompt's checkpoint, with or without jumps.
NO_CACHE = "--no-enable-prefix-caching"


def _drafter(method, **more):
    return ["--speculative-config", json.dumps({"method": method, "num_speculative_tokens": 2, **more})]


_DRAFT_MODELS = {"eagle": "EagleLlamaForCausalLM", "eagle3": "Eagle3LlamaForCausalLM", "mtp": "MiMoMTPModel"}
_RANDOM = {"draft_load_config": {"load_format": "dummy"}}
_CONNECTOR = {"kv_connector": "ExampleConnector", "kv_role": "kv_both"}
_CONNECTOR |= {"kv_connector_extra_config": {"shared_storage_path": "FOLDER/kv"}}
DEPLOYMENTS = {
    "v1-nemotron": ("nemotron_h", [ASYNC, NO_CACHE]),
    "v1-granite": ("granitemoehybrid", [SYNC, NO_CACHE]),
    "v1-qwen3.5": ("qwen3_5_text", [ASYNC, *BFLOAT16]),
    "v1-qwen3-next": ("qwen3_next", [SYNC, *BFLOAT16]),
    "v1-sliding-window": ("mistral", [SYNC]),
    "v1-eagle": ("llama", [SYNC, *_drafter("eagle", model="FOLDER", **_RANDOM)]),
    "v1-eagle3": ("llama", [SYNC, *_drafter("eagle3", model="FOLDER", **_RANDOM)]),
    "v1-mtp": ("qwen2", [ASYNC, *_drafter("mtp", **_RANDOM)]),
    "v1-draft-model": ("llama", [SYNC, *_drafter("draft_model", model="FOLDER")]),
    "v1-connector": ("llama", [SYNC, NO_CACHE, "--kv-transfer-config", json.dumps(_CONNECTOR)]),
    "v2-granite": ("granitemoehybrid", [ASYNC, NO_CACHE]),
}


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
    import torch
    from vllm import ModelRegistry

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
    bench = Bench([*room, *(flag.replace("FOLDER", str(folder)) for flag in flags)], str(folder))
    bench.scheduler.make_spec_decoding_stats = lambda *args, **kwargs: setattr(bench, "drafted", True)
    # The answers cross the ends of blocks, and the second run finds the first's prompt cached.
    prompts = [list(range(100, 210)), list(range(250, 270))]
    runs = [bench.run(*(bench.constrained(prompt, max_tokens=100) for prompt in prompts))]
    current_request.set(RequestContext(api_key_number=1))  # Or one draft could hold the whole answer again.
    # vLLM's example connector cannot resume a request: it looks for KV that it never stored.
    preempt_after = None if bench.scheduler.connector else 12
    runs.append(bench.run(bench.constrained(prompts[0], max_tokens=100), preempt_after_tokens=preempt_after))
    if bench.makes_drafts:  # A random model copies nothing, so it is given a prediction that goes wrong halfway.
        text = bench.engine.tokenizer.decode([*bench.compiled.opening, *runs[0]["requests"][0]["tokens"]])
        current_request.set(RequestContext(api_key_number=2))
        prediction = text.replace('"colour": "', '"colour": "x')
        runs[0]["requests"] += bench.run(bench.constrained(prompts[0], max_tokens=100, prediction=prediction))[
            "requests"
        ]
    for result in (result for run in runs for result in run["requests"]):
        prompt = result["prompt"] + result["opening"]
        result["text"] = bench.engine.tokenizer.decode(result["opening"] + result["tokens"], skip_special_tokens=True)
        with torch.inference_mode():
            logits = model(torch.tensor([prompt + result["tokens"]]), use_cache=False).logits[0, len(prompt) - 1 : -1]
        rows = zip(logits, result["logits"], strict=True)
        result["expected"] = [[float(row[token]) for token, _ in candidates] for row, candidates in rows]
    output_file.write_text(json.dumps({"runs": runs, "drafted": bench.drafted}))


if __name__ == "__main__":
    folder, runner, *names = sys.argv[1:]
    choose_runner(runner)
    in_forks((run_deployment, Path(folder, name), *DEPLOYMENTS[name]) for name in names)
