"""An OpenAI-compatible API on loopback that answers as it is told to. A request's `user` field names its script."""

import json
import select
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from strictserve.core.upstream_target import KEY_VARIABLE

MODEL = "black-box"
KEY = "sk-mock-5f0c2b7e91d44a63"

_LONGEST_STALL_SECONDS = 120

Json = dict[str, Any]


@dataclass(frozen=True)
class Reply:
    body: Json | list[Json] | bytes = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    stalls: bool = False
    """After the body, it holds the connection until the other side hangs up."""


@dataclass
class Script:
    replies: list[Reply | Callable[[Json], Reply]]
    """In order. The last is repeated."""
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    requests: list[Json] = field(default_factory=list)
    headers: list[dict[str, str]] = field(default_factory=list)
    hung_up: threading.Event = field(default_factory=threading.Event)


def completion(*contents: str | Json, finish_reason: str = "stop") -> Reply:
    """One choice for each text or message."""
    messages = [{"content": each} if isinstance(each, str) else each for each in contents]
    choices = [
        {"index": index, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
        for index, message in enumerate(messages)
    ]
    return Reply(
        {"object": "chat.completion", "choices": choices, "usage": {"prompt_tokens": 7, "completion_tokens": 5}}
    )


class MockUpstream(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.scripts: dict[str, Script] = {}
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.flags = ["--upstream-url", self.url, "--upstream-model", MODEL]
        self.variables = {KEY_VARIABLE: KEY}

    def script(self, *replies: Reply | Callable[[Json], Reply]) -> Script:
        script = Script(list(replies))
        self.scripts[script.name] = script
        return script


@contextmanager
def mock_upstream() -> Iterator[MockUpstream]:
    with MockUpstream() as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: MockUpstream

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        script = self.server.scripts[request["user"]]
        step = script.replies[min(len(script.requests), len(script.replies) - 1)]
        script.requests.append(request)
        script.headers.append({"path": self.path, **{name.lower(): value for name, value in self.headers.items()}})
        reply = step(request) if callable(step) else step
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in {"content-type": "application/json", **reply.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode())
        if reply.stalls and select.select([self.connection], [], [], _LONGEST_STALL_SECONDS)[0]:
            script.hung_up.set()

    def log_message(self, format: str, *args: Any) -> None:
        pass
