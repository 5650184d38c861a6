"""Vocabularies as large as today's models have, grown from a small real one by a seeded generator."""

import json
from pathlib import Path
from random import Random

from huggingface_hub import snapshot_download
from tokenizers import pre_tokenizers

_BASE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
# Letters, the fewest and the most of them, and the share of the added tokens: roughly those of Qwen's vocabulary.
_SCRIPTS = (
    ("etaoinshrdlucmfwyp", 3, 10, 60),
    ("".join(map(chr, range(0x4E00, 0x5A00))), 1, 4, 24),
    ("оеаинтсрвлкмдпу", 2, 8, 10),
    ('""\\{}[](),,::.;\'<>/=-_*\n', 2, 5, 5.7),
    ("  \t\n-=*", 6, 100, 0.3),
)


def write_model(folder: Path, vocabulary_size: int) -> None:
    """A real model's configuration and tokenizer, with made-up tokens added and no weights."""
    source = Path(snapshot_download(_BASE_MODEL, allow_patterns=["config.json", "tokenizer*.json"]))
    names = ("config", "tokenizer", "tokenizer_config")
    files = {name: json.loads((source / f"{name}.json").read_bytes()) for name in names}
    words, dice = files["tokenizer"]["model"]["vocab"], Random(0)
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    while len(words) < vocabulary_size - len(_MARKERS):
        ((letters, fewest, most, _),) = dice.choices(_SCRIPTS, [share for *_, share in _SCRIPTS])
        text = dice.choice(("", " ")) + "".join(dice.choices(letters, k=dice.randint(fewest, most)))
        words.setdefault(spell(text)[0][0], len(words))
    added = files["tokenizer"]["added_tokens"]
    added += [
        {**added[0], "id": len(words) + number, "content": name, "special": False}
        for number, name in enumerate(_MARKERS)
    ]
    files["config"]["vocab_size"] = vocabulary_size
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
