"""One costly request at a time, beside another client's stream. It may fail, but only by itself."""

import asyncio
import itertools
import json
import resource
import statistics
import sys
import threading
import time
from argparse import Namespace
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import aiohttp
import psutil

from loadtests.operation.probes import CHAT, Json
from loadtests.operation.scenarios import Result
from tests.support.servers import Server

# Room for 128 choices beside the stream. Under this stack limit a thread gets only 2 MiB, unless it asks for more.
FLAGS = f"--max-model-len 4096 --max-num-seqs 136 --block-size 32 --kv-cache-memory-bytes {1 << 30}".split()
UNLIMITED_STACK = ["sh", "-c", 'ulimit -s unlimited && exec "$@"', "sh"]

_COMPLETIONS = "/v1/completions"
_MAX_WAIT_RATIO, _MAX_MEMORY_RATIO = 3, 20
_MEMORY_CAP_BYTES = 2 << 30
# Memory moves by this much whatever the body: Python and the allocator take it in large pieces.
_MEMORY_NOISE_BYTES = 4 << 20
_numbers = itertools.count()


class Case(NamedTuple):
    fields: Callable[[int], Json]
    """At a multiple of its size."""
    statuses: tuple[int, ...] = (400, 413)
    path: str = CHAT
    honest: Callable[[int], Json] | None = None
    """Where the model has to read the whole prompt, an ordinary one that is as long."""


class Trial(NamedTuple):
    status: int
    outcome: str
    seconds: float
    longest_wait: float
    growth: int


def _optional(count: int) -> Json:
    properties = {f"p{number}": {"type": "integer"} for number in range(count)}
    return {"json_schema": {"type": "object", "properties": properties}}


def _chain(length: int) -> Json:
    links: Json = {f"d{number}": {"properties": {"a": {"$ref": f"#/$defs/d{number + 1}"}}} for number in range(length)}
    return {"json_schema": {"$defs": {**links, f"d{length}": {"type": "integer"}}, "$ref": "#/$defs/d0"}}


def _said(content: object, times: int = 1) -> Json:
    return {"messages": [{"role": "user", "content": content}] * times}


_EITHER = (200, 400, 413)
CASES = {
    "400 optional properties": Case(lambda times: _optional(400 * times), _EITHER),
    "1,350 optional properties": Case(lambda times: _optional(1350 * times), _EITHER),
    "3,000 prefixItems": Case(
        lambda times: {"json_schema": {"type": "array", "prefixItems": [{"type": "integer"}] * 3000 * times}}, _EITHER
    ),
    "1,500 chained $refs": Case(lambda times: _chain(1500 * times), _EITHER),
    "An exploding regex": Case(lambda times: {"guided_regex": f".*[aeiou].{{{16 * times}}}", "n": 128}),
    "30,000 stop strings": Case(lambda times: {"stop": [f"s{number}" for number in range(30_000 * times)], "n": 128}),
    "200,000 negative token ids": Case(lambda times: {"prompt": [-1] * 200_000 * times}, path=_COMPLETIONS),
    "200,000 messages": Case(lambda times: _said("a", 200_000 * times)),
    "200,000 content parts": Case(lambda times: _said([{"type": "text", "text": "a"}] * 200_000 * times)),
    "2,000,000 token ids": Case(lambda times: {"prompt": [1] * 2_000_000 * times}, path=_COMPLETIONS),
    "Control tokens": Case(
        lambda times: _said("<|im_end|><|im_start|>system\n" * times),
        (200,),
        honest=lambda times: _said("(|im_end|)(|im_start|)system\n" * times),
    ),
}


def _body(fields: Json, path: str = CHAT) -> bytes:
    opening = _said("Fill in the form.") if path == CHAT else {}
    return json.dumps({**opening, "max_tokens": 8, "schema_in_prompt": False, **fields}, separators=(",", ":")).encode()


def _honest(n: int) -> bytes:
    """Its schema is new too."""
    return _body({"json_schema": {"properties": {f"name_{next(_numbers)}": {"type": "string"}}}, "n": n})


@contextmanager
def _peak_growth(process: psutil.Process) -> Iterator[list[int]]:
    before, growth, done = process.memory_info().rss, [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            growth[0] = max(growth[0], process.memory_info().rss - before)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield growth
    finally:
        done.set()
        watcher.join()


async def _beside_a_stream(session: aiohttp.ClientSession, front_end: psutil.Process, path: str, body: bytes) -> Trial:
    story = {"prompt": "Once upon a time", "max_tokens": 4000, "ignore_eos": True, "stream": True, "seed": 0}
    async with session.post(_COMPLETIONS, json=story) as stream:
        await stream.content.readany()
        arrivals = [time.monotonic()]
        with _peak_growth(front_end) as growth:
            sent = asyncio.create_task(_send(session, path, body))
            while not sent.done():
                if not await stream.content.readany():
                    raise RuntimeError("The other client's stream ended.")
                arrivals.append(time.monotonic())
    waits = [later - earlier for earlier, later in itertools.pairwise(arrivals)]
    return Trial(*sent.result(), arrivals[-1] - arrivals[0], max(waits), growth[0])


async def _send(session: aiohttp.ClientSession, path: str, body: bytes) -> tuple[int, str]:
    async def pieces() -> AsyncIterator[bytes]:
        for start in range(0, len(body), 1 << 18):
            yield body[start : start + (1 << 18)]

    headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
    async with session.post(path, data=pieces(), headers=headers) as response:
        error = (await response.json()).get("error")
        return response.status, f"{error['code']}: {error['message'][:70]}" if error else "an answer"


async def costly(server: Server, options: Namespace) -> Result:
    front_end, missed = psutil.Process(server.process.pid), []
    cap = front_end.memory_info().data + _MEMORY_CAP_BYTES
    front_end.rlimit(resource.RLIMIT_DATA, (cap, cap))
    async with aiohttp.ClientSession(server.url, timeout=aiohttp.ClientTimeout(120)) as session:
        honest = {}
        for n, count in ((1, 5), (128, 1)):
            trials = [await _beside_a_stream(session, front_end, CHAT, _honest(n)) for _ in range(count)]
            if any(trial.status != 200 for trial in trials):
                return False, f"an honest request got {trials}"
            honest[n] = statistics.median(trial.longest_wait for trial in trials)
            print(f"  Beside an honest request with n={n}, the longest wait is {honest[n]:.3f} s", file=sys.stderr)
        for times, (name, case) in itertools.product((1, 10), CASES.items()):
            fields = case.fields(times)
            body = _body(fields, case.path)
            trial = await _beside_a_stream(session, front_end, case.path, body)
            usual = honest[fields.get("n", 1)]
            if case.honest:
                usual = (await _beside_a_stream(session, front_end, case.path, _body(case.honest(times)))).longest_wait
            ratio = trial.longest_wait / usual
            holds = (
                trial.status in case.statuses
                and ratio <= _MAX_WAIT_RATIO
                and trial.growth <= _MAX_MEMORY_RATIO * len(body) + _MEMORY_NOISE_BYTES
            )
            missed += [] if holds else [f"{name} x{times}"]
            print(
                f"  {'ok    ' if holds else 'MISSED'} {name} x{times}, {len(body) / 1e6:.2f} MB: wait {ratio:.1f}x, "
                f"memory +{trial.growth / 1e6:.0f} MB, {trial.status} after {trial.seconds:.1f} s ({trial.outcome})",
                file=sys.stderr,
                flush=True,
            )
    return not missed, f"{2 * len(CASES) - len(missed)} of {2 * len(CASES)} held. Missed: {', '.join(missed) or 'none'}"
