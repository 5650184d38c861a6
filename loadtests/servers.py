"""Starts a server on loopback, and ends its whole process group afterwards."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

_START_SECONDS = 900


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]
    log: Path

    def metric(self, name: str) -> float:
        """The sum of a metric's samples over all labels."""
        families = text_string_to_metric_families(httpx.get(f"{self.url}/metrics", timeout=60).text)
        values = [sample.value for family in families for sample in family.samples if sample.name == name]
        if not values:
            raise LookupError(f"{self.url} has no metric {name}")
        return sum(values)

    def processes(self) -> list[psutil.Process]:
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if httpx.get(f"{self.url}/health").is_success:
                    return
            time.sleep(0.25)
        raise RuntimeError(f"The server did not come up. The end of {self.log}:\n{self.log.read_text()[-4000:]}")


def unwind_on_sigterm() -> None:
    """Unwinding is what ends the servers that a benchmark started."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))


def strictserve_command(*arguments: str) -> list[str]:
    return [str(Path(sys.executable).with_name("strictserve")), "serve", *arguments]


@contextmanager
def launch(command: Sequence[str], log: Path, variables: Mapping[str, str] | None = None) -> Iterator[Server]:
    port = _free_port()
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            env={**os.environ, **(variables or {})},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield Server(f"http://127.0.0.1:{port}", process, log)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
