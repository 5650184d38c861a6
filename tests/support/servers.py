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
from tempfile import TemporaryDirectory

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

DEPLOY = Path(__file__).parents[2] / "deploy"
# By default a server sizes its KV cache by the memory that is free, and leaves too little for the next one.
SMALL_MEMORY = ("--kv-cache-memory-bytes", str(1 << 30), "--gpu-memory-utilization", "0.2")
# With this endpoint vLLM takes a free port at the address in VLLM_HOST_IP.
KV_EVENTS = ["--kv-events-config.enable_kv_cache_events=true", "--kv-events-config.endpoint=tcp://*:0"]
ON_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1"}
# Otherwise httpx reads the CA certificates again for each client and each `httpx.get`, which polling makes costly.
TLS = httpx.create_ssl_context()

_START_SECONDS = 900


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen[bytes]
    log: Path

    def metric(self, name: str) -> float:
        """The sum of a metric's samples over all labels."""
        families = text_string_to_metric_families(httpx.get(f"{self.url}/metrics", timeout=60, verify=TLS).text)
        values = [sample.value for family in families for sample in family.samples if sample.name == name]
        if not values:
            raise LookupError(f"{self.url} has no metric {name}")
        return sum(values)

    def processes(self) -> list[psutil.Process]:
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def memory_shares(self) -> list[int]:
        """Each process's bytes, with shared pages divided among them."""
        shares = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                shares.append(process.memory_full_info().pss)
        return shares

    def memory_bytes(self) -> int:
        return sum(self.memory_shares())

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if httpx.get(f"{self.url}/health", verify=TLS).is_success:
                    return
            time.sleep(0.25)
        raise RuntimeError(f"The server did not come up. The end of {self.log}:\n{self.log.read_text()[-4000:]}")


def unwind_on_sigterm() -> None:
    """Unwinding is what ends the servers that a benchmark started."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))


def strictserve_command(*arguments: str) -> list[str]:
    return [str(Path(sys.executable).with_name("strictserve")), "serve", *arguments]


@contextmanager
def launch(
    command: Sequence[str], log: Path, variables: Mapping[str, str] | None = None, port: int | None = None
) -> Iterator[Server]:
    port = port or free_port()
    # The default store is under the user's state folder, which a test or a benchmark must leave alone.
    with TemporaryDirectory() as state:
        variables = {"STRICTSERVE_STORE": f"sqlite:///{state}/store.db", **(variables or {})}
        with run([*command, "--host", "127.0.0.1", "--port", str(port)], log, variables) as process:
            yield Server(f"http://127.0.0.1:{port}", process, log)


@contextmanager
def route(replica_ports: Sequence[int], log: Path, *flags: str) -> Iterator[Server]:
    """vllm-router, as its image starts it."""
    urls = [f"http://127.0.0.1:{port}" for port in replica_ports]
    metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    command = [str(DEPLOY.parent / "scripts/run-router.sh"), "--worker-urls", *urls, *metrics, *flags]
    with launch(command, log, {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}) as router:
        yield router


@contextmanager
def balance(replica_ports: Sequence[int], log: Path, router: Server | None = None) -> Iterator[Server]:
    """HAProxy with the configuration that the Compose file uses. Without a router it acts as when that is down."""
    router_port = httpx.URL(router.url).port if router else free_port()
    addresses = [f"127.0.0.1:{port}" for port in (free_port(), router_port, *replica_ports)]
    variables = dict(zip(("LISTEN", "ROUTER", "REPLICA_A", "REPLICA_B"), addresses, strict=True))
    with run(["haproxy", "-db", "-f", str(DEPLOY / "compose/haproxy.cfg")], log, variables) as process:
        yield Server(f"http://{addresses[0]}", process, log)


@contextmanager
def run(
    command: Sequence[str], log: Path, variables: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            env={**os.environ, **(variables or {})},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def all_gone(processes: Sequence[psutil.Process]) -> bool:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
