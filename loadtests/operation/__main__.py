"""Puts real servers through overload, faults, costly requests, a soak and a restart. Exits with 1 if one fails."""

import argparse
import asyncio
import sys
from collections.abc import Iterator
from pathlib import Path

from loadtests.operation import costly, replicas, scenarios
from loadtests.operation.probes import KINDS
from tests.support.servers import launch, strictserve_command, unwind_on_sigterm

# They share one server, in this order.
_ON_ONE_SERVER = {
    "overload": scenarios.overload,
    "soak": scenarios.soak,
    "schemathesis": scenarios.schemathesis,
    "kill-compilers": scenarios.kill_compilers,
    "stall-engine": scenarios.stall_engine,
    "kill-engine": scenarios.kill_engine,
}
_ON_TWO_REPLICAS = {"routing": replicas.routing, "rolling": replicas.rolling}


def _results(options: argparse.Namespace) -> Iterator[tuple[str, scenarios.Result]]:
    # Small caches fill during the warm-up, so that later growth is a leak.
    flags = f"""--max-model-len 512 --max-num-seqs {scenarios.SLOTS} --max-queue {scenarios.MAX_QUEUE}
        --grammar-cache-mib 1 --kv-cache-memory-bytes {256 << 20} --gpu-memory-utilization 0.2"""
    command = strictserve_command(options.model, *flags.split())
    if names := [name for name in _ON_ONE_SERVER if name in options.only]:
        with launch(command, options.out / "server.log") as server:
            server.wait_until_up()
            for name in names:
                yield name, asyncio.run(_ON_ONE_SERVER[name](server, options))
    if "costly" in options.only:
        roomy = strictserve_command(options.model, *costly.FLAGS, "--gpu-memory-utilization", "0.2")
        with launch([*costly.UNLIMITED_STACK, *roomy], options.out / "costly.log") as server:
            server.wait_until_up()
            yield "costly", asyncio.run(costly.costly(server, options))
    if names := [name for name in _ON_TWO_REPLICAS if name in options.only]:
        with replicas.Deployment(command, options.out, options.kv_events) as deployment:
            deployment.start()
            for name in names:
                yield name, asyncio.run(_ON_TWO_REPLICAS[name](deployment, options))


def main() -> None:
    names = [*_ON_ONE_SERVER, "costly", *_ON_TWO_REPLICAS]
    parser = argparse.ArgumentParser(prog="python -m loadtests.operation", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="scenarios to run")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), help="constraints to mix")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--soak-minutes", type=float, default=20)
    parser.add_argument("--seconds", type=float, default=60, help="of load in the other scenarios")
    parser.add_argument("--examples", type=int, default=50, help="that Schemathesis makes for each route")
    parser.add_argument("--kv-events", action="store_true", help="route by the replicas' KV events")
    parser.add_argument("--out", type=Path, default=Path("results/operation"), help="folder for the logs")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    unwind_on_sigterm()
    all_passed = True
    for name, (passed, seen) in _results(options):
        print(f"{name}: {'passed' if passed else 'FAILED'}. {seen}.", flush=True)
        all_passed &= passed
    sys.exit(not all_passed)


if __name__ == "__main__":
    main()
