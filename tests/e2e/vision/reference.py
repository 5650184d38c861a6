"""Plain transformers and PEFT, as the reference for a model that sees and for its adapter."""

import functools
import math
from contextlib import nullcontext

from strictserve_grammar import Vocabulary
from tests.support.models import hide_media_packages

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PROCESSING = {"do_image_splitting": False}
ADAPTER = "random"
KEY = "sk-vision-7d2e"

_KNOWN_LOGITS = {}


@functools.cache
def processor():
    hide_media_packages()
    from transformers import AutoProcessor

    return AutoProcessor.from_pretrained(MODEL, **PROCESSING)


@functools.cache
def _model():
    hide_media_packages()
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForImageTextToText

    torch.manual_seed(0)
    layers = r".*text_model.*\.(q_proj|v_proj|down_proj)"
    config = LoraConfig(r=8, lora_alpha=2, target_modules=layers, init_lora_weights=False)
    return get_peft_model(AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32), config).eval()


def save_adapter(folder):
    _model().save_pretrained(folder, save_embedding_layers=False)


def prompt_inputs(text, images=()):
    content = [*({"type": "image"} for _ in images), {"type": "text", "text": text}]
    rendered = processor().apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    return processor()(text=rendered, images=list(images) or None, return_tensors="pt")


def reference_logits(inputs, answer, adapted=False):
    """Row i holds the logits from which `answer[i]` is chosen."""
    import torch

    tokens, pixels = torch.cat([inputs["input_ids"], torch.tensor([answer])], dim=1), inputs.get("pixel_values")
    key = (tokens.numpy().tobytes(), None if pixels is None else hash(pixels.numpy().tobytes()), adapted)
    if key not in _KNOWN_LOGITS:  # The vision tower takes seconds.
        with torch.no_grad(), nullcontext() if adapted else _model().disable_adapter():
            _KNOWN_LOGITS[key] = (
                _model()(input_ids=tokens, pixel_values=pixels).logits[0, -len(answer) - 1 : -1].numpy()
            )
    return _KNOWN_LOGITS[key]


def largest_error(choice, inputs, adapted=False):
    """How far the gaps between each sampled token's logprob and its rivals' are from the reference's."""
    tokens = {piece: token for token, piece in enumerate(_vocabulary().pieces)}
    rows = choice["logprobs"]["content"]
    answer = [tokens[bytes(row["bytes"])] for row in rows]
    errors = [
        abs(row["logprob"] - rival["logprob"] - (logits[token] - logits[tokens[bytes(rival["bytes"])]]))
        for row, token, logits in zip(rows, answer, reference_logits(inputs, answer, adapted), strict=True)
        for rival in row["top_logprobs"]
        if rival["bytes"] != row["bytes"] and bytes(rival["bytes"]) in tokens
    ]
    return max(errors)


def probability_of_true(inputs, name, adapted=False):
    """As scoring reads a boolean field."""
    yes, no = (
        processor().tokenizer.encode(f'{{"{name}": {word}', add_special_tokens=False) for word in ("true", "false")
    )
    logits = reference_logits(inputs, yes, adapted)[-1]
    return 1 / (1 + math.exp(logits[no[-1]] - logits[yes[-1]]))


@functools.cache
def _vocabulary():
    return Vocabulary.from_tokenizer(processor().tokenizer)
