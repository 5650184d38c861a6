"""Stands for replicas of `/v1/extractions` behind one address on loopback, for tests and benchmarks of `extract`."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from tests.support.mock_upstream import Json, Reply


def failure(status: int, code: str | None = None, **headers: str) -> Reply:
    error = {"message": f"Failed with {status}.", "type": "server_error", "param": None, "code": code}
    return Reply({"error": error}, status, {name.replace("_", "-"): value for name, value in headers.items()})


class MockReplicas(ThreadingHTTPServer):
    """Each replica works on one request at a time, for `seconds`. Other requests wait for a free one."""

    request_queue_size = 512

    def __init__(self, replicas: int, seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.model = "first-model"
        self.entry: Callable[[Any, Json], Json] = lambda text, request: {"value": {"name": text}}
        self.intercept: Callable[[Json], Reply | None] = lambda request: None
        """May answer a request in place of the replicas. A reply with status 0 drops the connection."""
        self.answered: list[Any] = []
        self._free, self._seconds = threading.Semaphore(replicas), seconds

    def reply(self, request: Json) -> Reply:
        if intercepted := self.intercept(request):
            return intercepted
        if request.get("model") not in (None, self.model):
            return failure(404, "model_not_found")
        with self._free:
            time.sleep(self._seconds)
        self.answered += request["inputs"]
        data = [{"index": index, **self.entry(text, request)} for index, text in enumerate(request["inputs"])]
        return Reply({"object": "list", "model": self.model, "data": data})


@contextmanager
def mock_replicas(replicas: int = 1000, seconds: float = 0) -> Iterator[MockReplicas]:
    with MockReplicas(replicas, seconds) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: MockReplicas

    def do_POST(self) -> None:
        with suppress(ConnectionError, json.JSONDecodeError):  # A client that is interrupted hangs up at any point.
            reply = self.server.reply(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            if not reply.status:
                return
            self.send_response(reply.status)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
