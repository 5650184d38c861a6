"""Fuzzes the parsers for a bounded time, with atheris. Exits with 1 if it finds anything.

An input's first byte picks its target. Each distinct finding is saved, and `targets.check` replays it.
"""

import argparse
import json
import os
import random
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

import atheris  # type: ignore[import-untyped]

_PARSERS = ["strictserve_grammar.frontends", "strictserve_grammar.ir", "strictserve.chat", "strictserve.serving"]
with atheris.instrument_imports(include=_PARSERS):
    from loadtests.fuzz import targets
    from strictserve_grammar.base import deadline

_MAX_INPUT_BYTES = 1024
_MAX_MEMORY_BYTES = 4 << 30
# A server's compile worker is killed after 10 s, so a slow input is no finding. It only wastes the fuzzer's time.
_INPUT_SECONDS = 0.2
_ODD_VALUES: list[Any] = [None, True, -1, 0, 1, 3, 1.5, 10**30, "", "\ud800", "\x00", [], [""], {}]


class _TooSlow(BaseException):
    pass


def _give_up(_: int, frame: FrameType | None) -> None:
    if any(each.f_code is targets.check.__code__ for each, _ in traceback.walk_stack(frame)):
        raise _TooSlow


def _places(value: Any) -> list[tuple[Any, Any]]:
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *_places(value[key])]]


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """JSON stays JSON, or nearly all inputs would end in `json.loads`."""
    dice, name = random.Random(seed), targets.target_of(data)
    value = json.loads(data[1:]) if name in targets.JSON_KINDS else None
    if not (places := _places(value)):
        return data[:1] + atheris.Mutate(data[1:] or b"a", max_size - 1) if value is None else data
    parent, key = dice.choice(places)
    donor, donor_key = dice.choice(_places(json.loads(json.dumps(targets.SEEDS[name]))))
    if isinstance(parent[key], str) and dice.random() < 0.6:
        parent[key] = atheris.Mutate(parent[key].encode(errors="replace") or b"a", 80).decode(errors="ignore")
    elif dice.random() < 0.2:
        del parent[key]
    elif dice.random() < 0.3:
        parent[key] = dice.choice(_ODD_VALUES)
    else:
        parent[donor_key if isinstance(parent, dict) and isinstance(donor, dict) else key] = donor[donor_key]
    mutated = data[:1] + json.dumps(value).encode()
    return mutated if len(mutated) <= max_size else data


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m loadtests.fuzz", description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="of processor time")
    parser.add_argument("--only", nargs="+", choices=targets.SEEDS, default=list(targets.SEEDS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("results/fuzz"), help="folder for the findings")
    options = parser.parse_args()
    corpus = options.out / "-".join(["corpus", *options.only])
    corpus.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        for number, seed in enumerate(targets.SEEDS[name]):
            (corpus / f"{name}-{number}").write_bytes(targets.input_for(name, seed))
    targets.warm_up(options.only)
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    signal.signal(signal.SIGVTALRM, _give_up)
    sys.unraisablehook = lambda _: None  # The timer may fire in a finaliser, and then fires again.
    counts, findings, ends_at = Counter[str](), set[str](), time.process_time() + options.seconds

    def run(data: bytes) -> None:
        with suppress(_TooSlow):
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, _INPUT_SECONDS, _INPUT_SECONDS)
                counts[targets.target_of(data)] += 1
                targets.check(data)
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                place = f"{targets.target_of(data)}-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
                if place not in findings:
                    findings.add(place)
                    (options.out / place).write_bytes(data)
                    print(f"{place}: {error!r:.300} for {data[1:]!r}", flush=True)
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                deadline.stop()  # The timer may have cut a matcher's own clean-up short.
        if time.process_time() > ends_at:
            print(f"{len(findings)} findings in {dict(counts)}", flush=True)
            os._exit(bool(findings))  # libFuzzer would take an exception for a crash.

    flags = [
        f"-seed={options.seed}",
        f"-max_len={_MAX_INPUT_BYTES}",
        f"-artifact_prefix={options.out}/",
        "-verbosity=0",
    ]
    atheris.Setup([sys.argv[0], str(corpus), *flags], run, custom_mutator=mutate, custom_crossover=lambda one, *_: one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
