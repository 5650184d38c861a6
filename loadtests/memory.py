"""Sends thousands of different schemas, and shows whether memory stays flat once the grammar cache is full."""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

from loadtests.contenders import start_ours
from loadtests.driver import drive
from loadtests.workloads import Case
from tests.support.servers import unwind_on_sigterm

_STAGES = 10
_CONCURRENCY = 32


def new_schema(number: int) -> Case:
    """A fixed record or one with a string, in turn, so that both grammar engines take part."""
    value = {"type": "string", "maxLength": number} if number % 2 else {"enum": [f"v{number}", f"w{number}"]}
    properties = {f"field_{number}": value, "ok": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    # Long enough to fill a block of the prefix cache, so that the model has little to compute.
    return Case("Fill in the record" + " now" * 19, "Go", schema, max_tokens=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--schemas", type=int, default=5000)
    parser.add_argument("--grammar-cache-mib", default="2", help="small, so that it fills early (default: 2)")
    options = parser.parse_args()
    unwind_on_sigterm()
    stage = options.schemas // _STAGES
    with ExitStack() as stack:
        logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ours = start_ours(stack, options.model, ["--grammar-cache-mib", options.grammar_cache_mib], logs)
        assert ours.server
        print("| Schemas | Memory, MiB | Front end's cache, MiB |\n|---|---|---|")
        for done in range(stage, options.schemas + 1, stage):
            drive(ours.target, [new_schema(number) for number in range(done - stage, done)], _CONCURRENCY)
            cache = ours.server.metric("strictserve_grammar_cache_bytes")
            print(f"| {done} | {ours.memory_bytes() / 2**20:.0f} | {cache / 2**20:.1f} |", flush=True)


if __name__ == "__main__":
    main()
