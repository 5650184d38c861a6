"""Sends batches of greedy requests to one server, which starts only if an answer is not on disk."""

import hashlib
import json
import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx

from tests.support.servers import TLS, Server, launch, strictserve_command

Json = dict[str, Any]
_AT_ONCE = 32
_FENCED = re.compile(r"\s*```(?:json)?\n(.*?)\n?```\s*", re.DOTALL)


class Asker:
    def __init__(
        self, stack: ExitStack, is_stock: bool, model: str, flags: Sequence[str], folder: Path, url: str | None = None
    ) -> None:
        """With a running server's base `url`, none is started."""
        self._url = url and url.rstrip("/").removesuffix("/v1")
        self._stack, self._is_stock, self._model, self._flags = stack, is_stock, model, flags
        self._file = folder / f"{'stock' if is_stock else 'strictserve'}-{model.replace('/', '-')}.jsonl"
        lines = self._file.read_text(encoding="utf-8").splitlines() if self._file.exists() else []
        self._known: dict[str, Json] = {row["key"]: row for row in map(json.loads, lines)}

    def ask(self, bodies: Sequence[Json]) -> list[Json]:
        """Each one's `content` and `overruled`."""
        missing = [body for body in bodies if _key(body) not in self._known]
        if missing and not self._url:
            _ = self._server
        # The first with each start goes ahead, so that the others find it in the prefix cache.
        firsts = {json.dumps([body["messages"][:-1], body.get("response_format")]): body for body in missing}
        for batch in (list(firsts.values()), missing):
            with ThreadPoolExecutor(_AT_ONCE) as threads:
                list(threads.map(self._send, batch))
        return [self._known[_key(body)] for body in bodies]

    @cached_property
    def _server(self) -> Server:
        stock = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", self._model]
        command = [*(stock if self._is_stock else strictserve_command(self._model)), *self._flags]
        server = self._stack.enter_context(launch(command, self._file.with_suffix(".log")))
        server.wait_until_up()
        return server

    def _send(self, body: Json) -> None:
        if (key := _key(body)) in self._known:
            return
        url = f"{self._url or self._server.url}/v1/chat/completions"
        fields = {"model": self._model, "temperature": 0, **body}
        reply = httpx.post(url, json=fields, timeout=3600, verify=TLS).raise_for_status().json()
        row = {
            "key": key,
            "text": body["messages"][-1]["content"],
            "content": reply["choices"][0]["message"]["content"],
            "overruled": reply["choices"][0].get("overruled", {}),
        }
        self._known[key] = row
        with self._file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")


def value_of(answer: Json) -> Any:
    """None unless the whole answer is JSON, in a fence or not."""
    fenced = _FENCED.fullmatch(answer["content"])
    try:
        return json.loads(fenced[1] if fenced else answer["content"])
    except ValueError:
        return None


def _key(body: Json) -> str:
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()[:24]
