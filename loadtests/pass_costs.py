"""Prints what a pass costs on this machine, as the server measures it, beside what the H100 model takes it to cost.

On a GPU with the memory for it, the server runs a model of Llama-3.1-8B's shape with random weights, so nothing large
is downloaded. Elsewhere it runs a small model, whose costs show only that the measuring works.
"""

import argparse
import json
from contextlib import ExitStack
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from loadtests.contenders import start_ours
from loadtests.driver import drive
from loadtests.h100 import costs, prose
from loadtests.report import table
from loadtests.workloads import Case
from tests.support.models import MODEL
from tests.support.servers import SMALL_MEMORY, TLS, unwind_on_sigterm

_LLAMA_8B = {
    **{"architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "bfloat16", "eos_token_id": 2},
    **{"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128_256},
    **{"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 4096},
}
_MIN_GPU_BYTES = 40 << 30
# Each load is the requests at once, the passages of about 80 tokens in each prompt, and the tokens of each answer.
_GPU_LOADS = ((1, 2, 64), (16, 2, 64), (64, 2, 64), (256, 2, 64), (192, 20, 128))
_CPU_LOADS = ((1, 1, 8), (8, 1, 8), (4, 4, 8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the server's log")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    unwind_on_sigterm()
    is_like_the_model = _gpu_bytes() >= _MIN_GPU_BYTES
    model, flags = _random_llama(options.out / "llama-8b") if is_like_the_model else (MODEL, list(SMALL_MEMORY))
    with ExitStack() as stack:
        ours = start_ours(stack, model, flags, options.out)
        assert ours.server
        for at_once, passages, tokens in _GPU_LOADS if is_like_the_model else _CPU_LOADS:
            # With a salt each, no two requests share their KV, so a pass reads as much of it as in real traffic.
            text, salts = " ".join(prose.passages()[:passages]), (f"{at_once} {number}" for number in range(at_once))
            drive(ours.target, [Case("", text, None, tokens, cache_salt=salt) for salt in salts], at_once)
        measured = _read_costs(ours.server.url)
    rows = []
    for (tokens, requests, context), seconds in measured.items():
        modelled = costs.pass_milliseconds(tokens, context) + costs.SAMPLING
        figures = f"{seconds * 1e3:.1f}", f"{modelled:.1f}", f"{seconds * 1e3 / modelled:.2f}x"
        rows.append([str(tokens), str(requests), str(context), *figures])
    header = ["Tokens in a pass", "Requests", "Their context"]
    header += [f"Fitted to this machine's passes of {'an 8B model' if is_like_the_model else MODEL}, ms"]
    print(table([*header, "Modelled for an 8B model on an H100, ms", "Fitted over modelled"], rows))


def _gpu_bytes() -> int:
    import torch

    return int(torch.cuda.get_device_properties(0).total_memory) if torch.cuda.is_available() else 0


def _random_llama(folder: Path) -> tuple[str, list[str]]:
    """The model's folder, and the flags that serve it."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(_LLAMA_8B))
    return str(folder), ["--load-format", "dummy", "--tokenizer", MODEL, "--max-num-seqs", "256"]


def _read_costs(url: str) -> dict[tuple[int, ...], float]:
    """The seconds of each pass that the metrics show, by its tokens, requests and context."""
    # A scrape starts the refresh of these gauges, and may be answered before that has ended.
    *_, text = (httpx.get(f"{url}/metrics", timeout=60, verify=TLS).text for _ in range(2))
    (family,) = (each for each in text_string_to_metric_families(text) if each.name == "strictserve_pass_seconds")
    labels = ("tokens", "requests", "context")
    return {tuple(int(sample.labels[label]) for label in labels): sample.value for sample in family.samples}


if __name__ == "__main__":
    main()
