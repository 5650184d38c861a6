"""One contender's answers to one task, saved as they arrive so that a run can stop and go on later."""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from loadtests.contenders import Contender
from tests.support.servers import TLS, Server

Json = dict[str, Any]


class Request(NamedTuple):
    case_ids: list[str]
    path: str
    body: Json
    read: Callable[[Json], list[Any]]
    """Takes the answers out of the reply, one for each case."""


class SavedRun:
    """A JSON Lines file. A line is either `{id, answer}`, or the `cost` of the answers since the last such line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        lines = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []
        self.answers: Json = {line["id"]: line["answer"] for line in lines if "id" in line}
        self.cost = sum((Counter[str](line["cost"]) for line in lines if "cost" in line), Counter[str]())

    def send(self, contender: Contender, requests: Sequence[Request], at_once: int, deadline: float) -> None:
        """No request starts after the deadline, which is a time of `time.monotonic`."""
        assert contender.server
        url, before, known = contender.server.url, _meters(contender), len(self.answers)

        def ask(request: Request) -> None:
            if time.monotonic() > deadline:
                return
            body = {"model": contender.target.model, "temperature": 0, **request.body}
            reply = httpx.post(url + request.path, json=body, timeout=None, verify=TLS)
            if not reply.is_success:
                raise RuntimeError(f"{request.case_ids[0]} got status {reply.status_code}: {reply.text}")
            for case_id, answer in zip(request.case_ids, request.read(reply.json()), strict=True):
                self.answers[case_id] = answer
                self._append({"id": case_id, "answer": answer})

        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(ask, requests))
        cost = {name: round(value - before[name], 2) for name, value in _meters(contender).items()}
        self._append({"cost": {"cases": len(self.answers) - known, **cost}})

    def _append(self, line: Json) -> None:
        with self._lock, self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line, ensure_ascii=False) + "\n")


def _meters(contender: Contender) -> dict[str, float]:
    assert contender.server
    seconds = _processor_seconds(contender.server)
    return {
        "passes": contender.read_counters()["passes"],
        "seconds": time.monotonic(),
        "processor_seconds": sum(seconds.values()),
        "worker_seconds": sum(used for title, used in seconds.items() if "VLLM::Worker" in title),
    }


def _processor_seconds(server: Server) -> dict[str, float]:
    return {f"{each.pid} {each.name()}": sum(each.cpu_times()[:2]) for each in server.processes()}
