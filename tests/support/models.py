"""The real model that the tests run, and plain transformers as the reference for its logits."""

import functools
import sys

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@functools.cache
def tokenizer():
    hide_media_packages()
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL)


@functools.cache
def _model():
    hide_media_packages()
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


def reference_logits(prompt, answer):
    """Row i holds the logits from which `answer[i]` is chosen."""
    import torch

    with torch.inference_mode():
        return _model()(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1].numpy()


def reference_logprobs(prompt, answer):
    import torch

    logprobs = torch.tensor(reference_logits(prompt, answer)).log_softmax(-1)
    return [float(row[token]) for row, token in zip(logprobs, answer, strict=True)]


def reference_probabilities(prompt, texts):
    """Wherever the texts' tokens part, the softmax over those that they go on with, multiplied along each text."""
    import numpy as np

    paths = [tokenizer().encode(text, add_special_tokens=False) for text in texts]
    probabilities = []
    for path in paths:
        logits, probability = reference_logits(prompt, path), 1.0
        for place, token in enumerate(path):
            rivals = list({other[place] for other in paths if other[:place] == path[:place]})
            probability /= np.exp(logits[place, rivals] - logits[place, token]).sum()
        probabilities.append(probability)
    return probabilities


def chat_tokens(messages):
    text = tokenizer().apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return tokenizer().encode(text, add_special_tokens=False)


def hide_media_packages():
    # A plain pip install has builds of these that fail to import beside a CPU torch.
    sys.modules.update(dict.fromkeys(("torchvision", "torchaudio", "torchcodec")))
