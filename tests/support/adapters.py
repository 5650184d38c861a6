"""A random LoRA adapter in PEFT's format, for a model of Llama's shape."""

import json
from pathlib import Path

_RANK = 8


def save_random_adapter(model: str, folder: Path, strength: float, adapts_head: bool = False, seed: int = 0) -> Path:
    """`strength` is about how much the adapter changes a layer's output, for an input of size one."""
    import torch
    from safetensors.torch import save_file
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(model)
    hidden, head_size = config.hidden_size, config.hidden_size // config.num_attention_heads
    outputs = {"q_proj": hidden, "v_proj": config.num_key_value_heads * head_size}
    layers = {
        f"model.layers.{number}.self_attn.{name}": size
        for number in range(config.num_hidden_layers)
        for name, size in outputs.items()
    }
    layers |= {"lm_head": config.vocab_size} if adapts_head else {}
    dice, tensors = torch.Generator().manual_seed(seed), {}
    for name, size in layers.items():
        prefix = f"base_model.model.{name}"
        tensors[f"{prefix}.lora_A.weight"] = torch.randn(_RANK, hidden, generator=dice) / hidden**0.5
        tensors[f"{prefix}.lora_B.weight"] = torch.randn(size, _RANK, generator=dice) * strength / _RANK**0.5
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "adapter_model.safetensors")
    targets = sorted({name.rpartition(".")[2] for name in layers})
    settings = {"peft_type": "LORA", "r": _RANK, "lora_alpha": _RANK, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return folder
