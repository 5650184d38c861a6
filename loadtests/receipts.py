"""Reads generated receipts beside stock vLLM, one at a time, and times scoring on an image.

Unknown flags go to both engines.
"""

import argparse
import json
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx

from loadtests.contenders import OURS, SETTLE_SECONDS, STOCK, Contender, shared_engine_flags, start_ours, start_stock
from loadtests.report import table
from tests.support.receipts import SCHEMA, image_part, receipt
from tests.support.servers import unwind_on_sigterm

_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
_FLAGS = ["--max-model-len", "1024", "--mm-processor-kwargs", '{"do_image_splitting": false}']
_QUESTION = f"Read the receipt. Answer in JSON with {', '.join(SCHEMA['required'])}."
_FACTS = ("cash", "card", "voucher", "euros", "pounds", "dollars", "bread", "milk", "coffee", "tape")


def _ask(server: Contender, seed: int, schema: Any, **fields: Any) -> tuple[dict[str, Any], float]:
    """The answer, which is empty unless it is finished, and the seconds that it took."""
    content = [image_part(receipt(seed)[0]), {"type": "text", "text": _QUESTION}]
    body = {
        "model": server.target.model,
        "messages": [{"role": "user", "content": content}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "receipt", "schema": schema}},
        "temperature": 0,
        "max_tokens": 100,
        "schema_in_prompt": False,  # So that both servers read the same prompt.
    }
    with httpx.Client(timeout=900) as client:
        started = time.perf_counter()
        reply = client.post(f"{server.target.base_url}/chat/completions", json=body | fields).raise_for_status()
        seconds = time.perf_counter() - started
    (choice,) = reply.json()["choices"]
    return json.loads(choice["message"]["content"]) if choice["finish_reason"] == "stop" else {}, seconds


def _scoring_seconds(ours: Contender, rounds: int) -> dict[int, float]:
    """By the number of fields. Each request has an image of its own, and the first round compiles."""
    seconds = defaultdict(list)
    for number, count in enumerate((1, len(_FACTS)) * (1 + rounds)):
        facts = {name: {"type": "boolean"} for name in _FACTS[:count]}
        schema = {"type": "object", "properties": facts, "required": list(facts)}
        seconds[count].append(_ask(ours, 10_000 + number, schema, score_fields=True)[1])
    return {count: statistics.median(times[1:]) for count, times in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default=_MODEL)
    parser.add_argument("--receipts", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=3, help="of scoring")
    parser.add_argument("--logs", type=Path, default=Path("results"))
    options, extra = parser.parse_known_args()
    options.logs.mkdir(exist_ok=True)
    unwind_on_sigterm()
    flags = shared_engine_flags([*_FLAGS, *extra])
    right, seconds = defaultdict[str, list[bool]](list), defaultdict[str, float](float)
    with ExitStack() as stack:
        servers = {
            name: start(stack, options.model, flags, options.logs)
            for name, start in ((OURS, start_ours), (STOCK, start_stock))
        }
        for seed in range(1 + options.receipts):
            for name, server in servers.items():
                value, taken = _ask(server, seed, SCHEMA)
                time.sleep(SETTLE_SECONDS)
                if seed:  # The first warms up.
                    right[name] += [value.get(field) == truth for field, truth in receipt(seed)[1].items()]
                    seconds[name] += taken
        scoring = _scoring_seconds(servers[OURS], options.rounds)
    rows = [
        [name, f"{statistics.mean(right[name]):.1%}", f"{options.receipts / seconds[name]:.3f}"] for name in servers
    ]
    print(table(["Server", "Fields right", "Documents/s"], rows))
    print(f"\nDocuments/s over stock's: {seconds[STOCK] / seconds[OURS]:.2f}x")
    print(f"Ten scored fields over one: {scoring[10] / scoring[1]:.2f}x ({scoring[10]:.2f} s, {scoring[1]:.2f} s)")


if __name__ == "__main__":
    main()
