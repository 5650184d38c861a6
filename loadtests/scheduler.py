"""Times our scheduler and stock vLLM's with no model, at a GPU's batch size and vocabulary.

What a scheduler does between passes leaves a GPU idle. What it does for masks runs beside the pass.
All times are the processor time of the scheduler's thread.
"""

import argparse
import gc
import json
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any

from loadtests.workloads import WORKLOADS, Case
from strictserve.engine.environment import prepare_environment
from strictserve_grammar import Vocabulary
from tests.support.large_vocabulary import write_model

_PROMPT_TOKENS = 128


@dataclass
class Script:
    """Stands in for the model: it writes a known answer in the tokenizer's usual tokens."""

    vocabulary: Vocabulary
    text: bytes

    def next_tokens(self, written: list[int], draft: list[int]) -> list[int]:
        """As much of the draft as is right, and one more."""
        pieces, accepted = self.vocabulary.pieces, []
        rest = self.text.removeprefix(b"".join([pieces[token] for token in written]))
        for token in draft:
            if not rest.startswith(pieces[token]):
                break
            accepted.append(token)
            rest = rest.removeprefix(pieces[token])
        return [*accepted, self.vocabulary.encode(rest[:24])[0] if rest else self.vocabulary.end_tokens[0]]


@dataclass
class Timing:
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    documents: int = 0
    samples: int = 0

    def call(self, part: str, function: Any, *arguments: Any) -> Any:
        started = time.thread_time()
        result = function(*arguments)
        self.seconds[part] += time.thread_time() - started
        return result


def run_round(rig: Any, cases: list[Case], timing: Timing) -> None:
    scheduler, vocabulary = rig.scheduler, rig.vocabulary
    scripts = {}
    requests = [rig.request(case.schema, case.max_tokens) for case in cases]
    for request, case in zip(requests, cases, strict=True):
        scripts[request.request_id] = Script(vocabulary, json.dumps(case.truth, separators=rig.separators).encode())
        timing.call("outside", scheduler.add_request, request)
    while not all(request.structured_output_request.is_grammar_ready for request in requests):
        time.sleep(0.01)

    def sample(request: Any) -> list[int]:
        if request.is_prefill_chunk:
            return []
        timing.samples += 1
        draft = step.scheduled_spec_decode_tokens.get(request.request_id, [])
        return scripts[request.request_id].next_tokens(request.all_token_ids[_PROMPT_TOKENS:], draft)

    while scheduler.has_requests():
        step = timing.call("outside", scheduler.schedule)
        timing.call("overlapped", scheduler.get_grammar_bitmask, step)
        tokens = {request_id: sample(scheduler.requests[request_id]) for request_id in step.num_scheduled_tokens}
        timing.call("outside", scheduler.update_from_output, step, rig.runner_output(tokens))
    for request in requests:
        written = b"".join(map(vocabulary.token_bytes, request.all_token_ids[_PROMPT_TOKENS:]))
        if written != scripts[request.request_id].text or str(request.get_finished_reason()) != "stop":
            raise RuntimeError(f"A request ended with {request.get_finished_reason()} after {written!r}.")
    timing.documents += len(requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--vocabulary", type=int, default=151_936)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["flat", "nested", "letter"])
    options = parser.parse_args()
    prepare_environment()
    from tests.support.scheduler_rig import OurRig, StockRig

    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder), options.vocabulary)
        kinds = {"strictserve": OurRig, "stock vLLM": StockRig}
        rigs = {name: kind(folder, options.batch, _PROMPT_TOKENS) for name, kind in kinds.items()}

    gc.freeze()  # As the engine does once it has started.
    print("| Workload | Scheduler | Samples a document | Outside the overlap, µs a document | Overlapped, µs |")
    print("|---|---|---|---|---|")
    numbers = count()
    for workload in options.workloads:
        timings = {name: Timing() for name in rigs}
        for rig in rigs.values():
            run_round(rig, [WORKLOADS[workload](number) for number in islice(numbers, 16)], Timing())  # To warm up
        for _ in range(options.rounds):
            cases = [WORKLOADS[workload](number) for number in islice(numbers, options.batch)]
            for name, rig in rigs.items():
                run_round(rig, cases, timings[name])
        for name, timing in timings.items():
            outside, overlapped = (timing.seconds[part] / timing.documents * 1e6 for part in ("outside", "overlapped"))
            share = timing.seconds["outside"] / timings["stock vLLM"].seconds["outside"]
            cells = f"{timing.samples / timing.documents:.1f} | {outside:.0f} ({share:.2f}x) | {overlapped:.0f}"
            print(f"| {workload} | {name} | {cells} |")


if __name__ == "__main__":
    main()
