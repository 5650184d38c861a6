"""The servers that a comparison starts, and how to read their counters."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from loadtests.driver import Target
from strictserve.engine.cpu.machine import Machine
from strictserve.engine.environment import prepare_environment
from tests.support.servers import Server, launch, strictserve_command

OURS, STOCK, LLAMA = "strictserve", "stock vLLM", "llama-server"
NO_DRAFTS, NGRAM = "strictserve --no-drafts", "stock vLLM with n-gram drafts"

NGRAM_CONFIG = {"method": "ngram", "num_speculative_tokens": 8, "prompt_lookup_min": 1, "prompt_lookup_max": 4}

# Stock vLLM's processes spin for a second after their last step, which would be charged to the next server.
SETTLE_SECONDS = 1.1

_OUR_COUNTERS = {
    "passes": "strictserve_forward_passes_total",
    "masks": "strictserve_masks_total",
    "late_masks": "strictserve_late_masks_total",
    "drafted": "strictserve_drafted_tokens_total",
    "accepted": "strictserve_accepted_tokens_total",
}
# Stock vLLM counts the steps that gave a token, so a pass over part of a prompt is missed, in its favour.
_STOCK_COUNTERS = {"passes": "vllm:iteration_tokens_total_count"}


@dataclass(frozen=True)
class Contender:
    target: Target
    server: Server | None = None
    counters: dict[str, str] = field(default_factory=dict)

    def read_counters(self) -> dict[str, float]:
        return {name: self.server.metric(metric) for name, metric in self.counters.items()} if self.server else {}

    def memory_bytes(self) -> int:
        return self.server.memory_bytes() if self.server else 0


def start_ours(stack: ExitStack, model: str, flags: Sequence[str], logs: Path) -> Contender:
    server = stack.enter_context(launch(strictserve_command(model, *flags), logs / "strictserve.log"))
    return _when_up(OURS, server, model, _OUR_COUNTERS)


def start_no_drafts(stack: ExitStack, model: str, flags: Sequence[str], logs: Path) -> Contender:
    server = stack.enter_context(launch(strictserve_command(model, *flags, "--no-drafts"), logs / "no-drafts.log"))
    return _when_up(NO_DRAFTS, server, model, _OUR_COUNTERS)


def start_stock(stack: ExitStack, model: str, flags: Sequence[str], logs: Path) -> Contender:
    fixed_whitespace = ["--structured-outputs-config", '{"backend": "xgrammar", "disable_any_whitespace": true}']
    return _start_vllm(stack, STOCK, model, [*flags, *fixed_whitespace], logs / "stock.log")


def start_ngram(stack: ExitStack, model: str, flags: Sequence[str], logs: Path) -> Contender:
    """With the default whitespace, in which its answers have the very tokens of an example in the prompt."""
    drafts = ["--speculative-config", json.dumps(NGRAM_CONFIG)]
    return _start_vllm(stack, NGRAM, model, [*flags, *drafts], logs / "ngram.log")


def start_stock_for_tools(stack: ExitStack, model: str, flags: Sequence[str], logs: Path) -> Contender:
    """With the default whitespace, and the parser that reads calls in `<tool_call>` marks."""
    parser = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    return _start_vllm(stack, STOCK, model, [*flags, *parser], logs / "stock.log")


def _start_vllm(stack: ExitStack, name: str, model: str, flags: Sequence[str], log: Path) -> Contender:
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", model, *flags]
    server = stack.enter_context(launch([*command, "--disable-uvicorn-access-log"], log))
    return _when_up(name, server, model, _STOCK_COUNTERS)


def start_llama(stack: ExitStack, program: Path, gguf: Path, logs: Path) -> Contender:
    server = stack.enter_context(launch([str(program), "--model", str(gguf)], logs / "llama-server.log"))
    return _when_up(LLAMA, server, gguf.name, {})


def shared_engine_flags(extra: Sequence[str]) -> list[str]:
    """The settings that `strictserve serve` would pick, spelled out so that stock vLLM gets them too."""
    prepare_environment()
    if not version("torch").endswith("+cpu"):
        return ["--gpu-memory-utilization", "0.3", *extra]  # Up to three servers share the GPU.
    machine = Machine.detect()
    for name, value in machine.thread_variables().items():
        os.environ.setdefault(name, value)
    flags = []
    for name, setting in machine.engine_defaults().items():
        flags += [f"--{name.replace('_', '-')}", *([] if setting is True else [str(setting)])]
    return [*flags, *extra]


def _when_up(name: str, server: Server, model: str, counters: dict[str, str]) -> Contender:
    server.wait_until_up()
    return Contender(Target(name, f"{server.url}/v1", model), server, counters)
