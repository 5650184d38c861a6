"""The vocabulary as vLLM sees the model: the same logits width and the same end tokens."""

from vllm.config import ModelConfig
from vllm.tokenizers import cached_tokenizer_from_config

from strictserve_grammar import Vocabulary


def load_vocabulary(model: ModelConfig) -> Vocabulary:
    tokenizer = cached_tokenizer_from_config(model)
    configured = model.try_get_generation_config().get("eos_token_id")
    candidates = [tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])]
    end_tokens = list(dict.fromkeys(token for token in candidates if token is not None))
    return Vocabulary.from_tokenizer(tokenizer, size=model.get_vocab_size(), end_tokens=end_tokens)
