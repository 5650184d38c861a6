"""Loads a model's vocabulary from its small files, without importing transformers."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from tokenizers import Tokenizer

from strictserve_grammar.base.errors import TokenizerError


def read_model(name: str) -> tuple[str, int | None, list[int]]:
    """The tokenizer as JSON, the width of the logits and the end tokens. `name` is on the Hub, or a directory."""
    config = _read_json(name, "config.json")
    config |= config.get("text_config") or {}
    tokenizer = _load_tokenizer(name)
    configured = _read_json(name, "generation_config.json").get("eos_token_id", config.get("eos_token_id"))
    end_tokens = [configured] if isinstance(configured, int) else list(configured or [])
    own = _read_json(name, "tokenizer_config.json").get("eos_token")
    own_id = own and tokenizer.token_to_id(own if isinstance(own, str) else own["content"])
    if own_id is not None:
        end_tokens.append(own_id)
    return tokenizer.to_str(), config.get("vocab_size"), end_tokens


def _load_tokenizer(name: str) -> Tokenizer:
    path = _find(name, "tokenizer.json")
    if path is None:
        hint = "check the name, or load the tokenizer with transformers and use Vocabulary.from_tokenizer"
        raise TokenizerError(f"no tokenizer.json was found for {name}: {hint}")
    return Tokenizer.from_file(str(path))


def _read_json(name: str, filename: str) -> dict[str, Any]:
    path = _find(name, filename)
    return json.loads(path.read_bytes()) if path else {}


def _find(name: str, filename: str) -> Path | None:
    if Path(name).is_dir():
        path = Path(name, filename)
        return path if path.is_file() else None
    try:
        return Path(hf_hub_download(name, filename))
    except EntryNotFoundError:
        return None
