"""Replicas that a benchmark can kill: whole ones, and light ones that have everything but the engine."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import openai

from strictserve.core.store_settings import StoreSettings
from strictserve.store import batch_queue
from tests.support.light_replica import light_replica
from tests.support.servers import SMALL_MEMORY, TLS, free_port, launch, strictserve_command

# Killing a light replica costs nothing, so waiting for its leases would be most of the run.
_LIGHT_LEASE_SECONDS = 2


@dataclass(frozen=True)
class Replica:
    url: str
    pid: int
    """It leads its process group."""

    def sdk(self) -> openai.OpenAI:
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="unused", http_client=openai.DefaultHttpxClient(verify=TLS)
        )

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)


Start = Callable[[str], AbstractContextManager[Replica]]
"""Starts a replica on the store with this URL."""


@contextmanager
def light(url: str, slots: int = 16, answer_seconds: float = 0.05) -> Iterator[Replica]:
    """A fork, which needs no imports. The caller must have no SQLite connection open."""
    port = free_port()

    def serve() -> None:
        os.setpgid(0, 0)
        batch_queue.LEASE_SECONDS = _LIGHT_LEASE_SECONDS
        with light_replica(StoreSettings(url), slots=slots, port=port, answer_seconds=answer_seconds):
            parent = multiprocessing.parent_process()
            assert parent
            parent.join()

    process = multiprocessing.get_context("fork").Process(target=serve)
    process.start()
    try:
        address = f"http://127.0.0.1:{port}"
        while not _answers(address):
            assert process.is_alive()
            time.sleep(0.05)
        yield Replica(address, process.pid or 0)
    finally:
        process.kill()
        process.join()


@contextmanager
def whole(model: str, folder: Path, url: str, flags: tuple[str, ...] = ()) -> Iterator[Replica]:
    command = strictserve_command(model, "--store", url, *SMALL_MEMORY, *flags)
    with launch(command, folder / f"server-{time.time_ns()}.log") as server:
        server.wait_until_up()
        yield Replica(server.url, server.process.pid)


def _answers(address: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{address}/v1/batches", timeout=60, verify=TLS).is_success
    return False
