"""Uses every feature once, sends thousands of different schemas, and shows whether the server's memory levels off."""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx

from loadtests.driver import Target, drive
from loadtests.operation.probes import CHAT, KINDS, probe
from loadtests.workloads import Case
from strictserve.workers.pool import IDLE_SECONDS
from tests.support.calls import closed
from tests.support.mock_upstream import MODEL as UPSTREAM_MODEL
from tests.support.mock_upstream import MockUpstream, completion, mock_upstream
from tests.support.servers import SMALL_MEMORY, TLS, Server, launch, strictserve_command, unwind_on_sigterm

_STAGES = 10
_CONCURRENCY = 32
_PACKAGES = ("server", "grammar", "kernels")


def new_schema(number: int) -> Case:
    """A fixed record or one with a string, in turn, so that both grammar engines take part."""
    value = {"type": "string", "maxLength": number} if number % 2 else {"enum": [f"v{number}", f"w{number}"]}
    properties = {f"field_{number}": value, "ok": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    # Long enough to fill a block of the prefix cache, so that the model has little to compute.
    return Case("Fill in the record" + " now" * 19, "Go", schema, max_tokens=1)


def use_every_feature(server: Server, upstream: MockUpstream) -> None:
    """Images are left out, since the model need not be able to see."""

    def chat(*texts: str, **fields: Any) -> tuple[str, dict[str, Any]]:
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
        return CHAT, {"messages": messages, "max_tokens": 24, "temperature": 0, "schema_in_prompt": False, **fields}

    flag, date = closed(ok={"type": "boolean"}), closed(date={"type": "string", "format": "date"})
    texts = [f"Review {number}: {('good', 'bad')[number % 2]}" for number in range(40)]
    requests = [
        *((each.path, each.body) for each in (probe(kind, 0, stream=False) for kind in KINDS)),
        chat("Ada is in Leeds.", json_schema=closed(city={"type": "string", "x-verbatim": True})),
        chat("Copy 3 May 2001", '{"date": "3 May 2001"}', "Copy 14 July 2019", json_schema=date),
        chat("Is it?", '{"ok":', json_schema=flag, continue_final_message=True, add_generation_prompt=False),
        chat("Go", guided_regex="[a-z]{2}", n=16, temperature=1),
        chat("Is it?", json_schema=flag, model=UPSTREAM_MODEL, user=upstream.script(completion("{ok: maybe}")).name),
        ("/v1/schemas/check", {"schema": date}),
        ("/v1/calibrations", {"schema": flag, "inputs": texts, "schema_in_prompt": False}),
    ]
    for path, body in requests:
        response = httpx.post(server.url + path, json=body, timeout=900, verify=TLS)
        if not response.is_success:
            raise RuntimeError(f"{path} answered {response.status_code}: {response.text}")


def print_row(stage: str, server: Server) -> None:
    workers = [each for each in server.processes() if "strictserve.workers.worker" in each.cmdline()]
    in_workers = sum(each.memory_full_info().pss for each in workers)
    shares = server.memory_shares()
    print(f"| {stage} | {sum(shares) >> 20} | {shares[0] >> 20} | {in_workers >> 20} | {len(workers)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--schemas", type=int, default=5000)
    parser.add_argument("--grammar-cache-mib", default="2", help="small, so that it fills early (default: 2)")
    parser.add_argument("--checkout", type=Path, help="serve the code in this folder, to compare another version")
    options = parser.parse_args()
    unwind_on_sigterm()
    with ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "server.log")
        upstream = stack.enter_context(mock_upstream())
        variables = dict(upstream.variables)
        if options.checkout:
            variables["PYTHONPATH"] = os.pathsep.join(str(options.checkout.resolve() / each) for each in _PACKAGES)
        flags = ["--grammar-cache-mib", options.grammar_cache_mib, *SMALL_MEMORY, *upstream.flags]
        server = stack.enter_context(launch(strictserve_command(options.model, *flags), log, variables))
        server.wait_until_up()

        print("| After | All processes, MiB | The front end | Our workers | Their number |\n|---|---|---|---|---|")
        print_row("The start", server)
        use_every_feature(server, upstream)
        print_row("Every feature", server)
        target, stage = Target("strictserve", f"{server.url}/v1", options.model), options.schemas // _STAGES
        for done in range(stage, options.schemas + 1, stage):
            drive(target, [new_schema(number) for number in range(done - stage, done)], _CONCURRENCY)
            print_row(f"{done:,} schemas", server)
        time.sleep(IDLE_SECONDS + 2)
        print_row("An idle minute", server)


if __name__ == "__main__":
    main()
