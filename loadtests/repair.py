"""Sends damaged drafts with known answers through a real server, by way of a mock upstream.

    python -m loadtests.repair

Fails unless every answer is valid, 99% of intact values are kept, and valid drafts cost no forward pass.
"""

import argparse
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx

from tests.support import servers
from tests.support.damage import Case, damaged_cases, judge, valid_cases
from tests.support.mock_upstream import MODEL, MockUpstream, completion, mock_upstream

_LEAST_KEPT = 0.99
_AT_ONCE = 8
_PASSES = "strictserve_forward_passes_total"
_WRITTEN = {"added", "rewritten", "completed"}


def _ask(url: str, upstream: MockUpstream, cases: list[Case]) -> list[dict[str, Any]]:
    def ask(case: Case) -> dict[str, Any]:
        body = {
            "model": MODEL,
            "messages": [{"role": "user", "content": "Give me the record."}],
            "response_format": {"type": "json_schema", "json_schema": {"name": "record", "schema": case.schema}},
            "user": upstream.script(completion(case.draft, finish_reason=case.finish_reason)).name,
        }
        response = client.post("/v1/chat/completions", json=body)
        if not response.is_success:
            print(f"{case.draft!r}: {response.text}", file=sys.stderr)
        return response.json()["choices"][0] if response.is_success else {"message": {"content": None}, "changes": []}

    with httpx.Client(base_url=url, timeout=600) as client, ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(ask, cases))


def measure(server: servers.Server, upstream: MockUpstream, count: int, seed: int) -> bool:
    valid, damaged = list(valid_cases(count // 4, seed)), list(damaged_cases(count, seed))
    at_start = server.metric(_PASSES)
    passed = zip(valid, _ask(server.url, upstream, valid), strict=True)
    untouched = sum(choice["message"]["content"] == case.draft and not choice["repaired"] for case, choice in passed)
    valid_passes = server.metric(_PASSES) - at_start

    by_damage: dict[str, Counter[str]] = defaultdict(Counter)
    for case, choice in zip(damaged, _ask(server.url, upstream, damaged), strict=True):
        by_damage[case.damage] += judge(case, choice["message"]["content"] if choice.get("repaired") else None)
        by_damage[case.damage]["written"] += any(change["action"] in _WRITTEN for change in choice["changes"])
    total = sum(by_damage.values(), Counter[str]())

    print("| Damage | Drafts | Valid | Intact values kept | Mended to the known value | Drafts with new values |")
    print("|---|---|---|---|---|---|")
    for name, row in [*by_damage.items(), ("All", total)]:
        shares = f"{row['kept']} of {row['intact']} | {row['mended']} of {row['mendable']}"
        print(f"| {name} | {row['drafts']} | {row['valid']} | {shares} | {row['written']} |")
    print(f"\nForward passes for the damaged drafts: {server.metric(_PASSES) - at_start - valid_passes:g}")
    print(f"Valid drafts: {untouched} of {len(valid)} untouched, with {valid_passes:g} forward passes")
    is_repaired = total["valid"] == count and total["kept"] >= _LEAST_KEPT * total["intact"]
    return is_repaired and untouched == len(valid) and not valid_passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="the local model")
    parser.add_argument("--drafts", type=int, default=200, help="damaged ones; a quarter as many valid ones come first")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    servers.unwind_on_sigterm()
    with mock_upstream() as upstream, tempfile.TemporaryDirectory() as folder:
        command = servers.strictserve_command(options.model, "--max-model-len", "2048", *upstream.flags)
        with servers.launch(command, Path(folder, "log"), upstream.variables) as server:
            server.wait_until_up()
            is_met = measure(server, upstream, options.drafts, options.seed)
    sys.exit(None if is_met else "A target was missed.")


if __name__ == "__main__":
    main()
