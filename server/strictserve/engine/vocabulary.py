"""The tokenizer and vocabulary as vLLM sees the model: the same chat rendering, logits width and end tokens."""

from functools import cache
from typing import Any

from tokenizers import Tokenizer, processors
from transformers import TokenizersBackend
from vllm.config import ModelConfig
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.utils.mistral import is_mistral_tokenizer

from strictserve.core.generation import Message
from strictserve_grammar import TokenizerError, Vocabulary
from strictserve_grammar.analysis import as_backend

_SAMPLE = 'Zoë paid {"sum": 1234.5}\n\tfor 北京\'s   tea 🍵.'


def load_tokenizer(model: ModelConfig) -> Any:
    return as_fast_tokenizer(cached_tokenizer_from_config(model))


def tokenizer_class(model: ModelConfig) -> str:
    return type(cached_tokenizer_from_config(model)).__name__.removeprefix("Cached")


def load_vocabulary(model: ModelConfig) -> Vocabulary:
    tokenizer = load_tokenizer(model)
    configured = model.try_get_generation_config().get("eos_token_id")
    candidates = [tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])]
    end_tokens = list(dict.fromkeys(token for token in candidates if token is not None))
    return Vocabulary.from_tokenizer(tokenizer, size=model.get_vocab_size(), end_tokens=end_tokens)


@cache
def as_fast_tokenizer(tokenizer: Any) -> Any:
    """So that the front end knows one kind of tokenizer, whatever class vLLM chose."""
    if isinstance(getattr(tokenizer, "backend_tokenizer", None), Tokenizer):
        return tokenizer
    return (_MistralTwin if is_mistral_tokenizer(tokenizer) else _Twin).of(tokenizer)


class _Twin(TokenizersBackend):
    """Encodes as the original does, and leaves the chat to it."""

    original: Any

    @classmethod
    def of(cls, original: Any) -> "_Twin":
        backend, bare = as_backend(original), original.encode(_SAMPLE, add_special_tokens=False)
        if backend.encode(_SAMPLE).ids != bare:
            raise TokenizerError(f"{type(original).__name__} encodes text otherwise than the model that it wraps")
        ids = {"bos_token": original.bos_token_id, "eos_token": original.eos_token_id}
        names = {role: backend.id_to_token(token) for role, token in ids.items() if token is not None}
        twin = cls(tokenizer_object=backend, chat_template=getattr(original, "chat_template", None), **names)
        if original.encode(_SAMPLE)[: len(bare) + 1] == [original.bos_token_id, *bare]:
            start = (names["bos_token"], original.bos_token_id)
            twin.backend_tokenizer.post_processor = processors.TemplateProcessing([start[0], "$A"], None, [start])
        twin.original = original
        return twin

    def apply_chat_template(self, messages: list[Message], **options: Any) -> Any:
        return self.original.apply_chat_template(messages, **options)


class _MistralTwin(_Twin):
    """mistral-common writes tokens, and only for a conversation that awaits an answer."""

    def apply_chat_template(self, messages: list[Message], **options: Any) -> Any:
        last = messages[-1]
        is_answered = last["role"] == "assistant" and not options.get("continue_final_message")
        if is_answered and not options.get("add_generation_prompt"):
            results = [
                {"role": "tool", "content": "0", "tool_call_id": call["id"], "name": call["function"]["name"]}
                for call in last.get("tool_calls", ())
            ]
            text = self.apply_chat_template([*messages, *(results or [{"role": "user", "content": "?"}])], **options)
            return "".join(text.rpartition(self.eos_token)[:2])
        tokens = self.original.apply_chat_template(messages, **options | {"tokenize": True})
        return self.backend_tokenizer.decode(tokens, skip_special_tokens=False)
