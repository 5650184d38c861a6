"""Sends cases to any OpenAI-compatible server, a fixed number at a time, and judges the answers."""

import asyncio
import json
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp
import jsonschema

from loadtests.workloads import Case, Json

_REQUEST_SECONDS = 900


@dataclass(frozen=True)
class Target:
    name: str
    base_url: str
    model: str


@dataclass(frozen=True)
class Outcome:
    case: Case
    text: str
    finish_reason: str | None
    tokens: int
    first_token_seconds: float
    seconds: float

    def value(self) -> Json | None:
        """The answer, if it is a finished document that its schema accepts."""
        if self.case.schema is None or self.finish_reason != "stop":
            return None
        try:
            value: Json = json.loads(self.text)
        except ValueError:
            return None
        return value if jsonschema.Draft202012Validator(self.case.schema).is_valid(value) else None

    def fields_right(self) -> list[bool]:
        return list(_compare(self.case.truth, self.value())) if self.case.truth else []


def _compare(truth: Any, answer: Any) -> Iterator[bool]:
    if isinstance(truth, dict):
        for name, field in truth.items():
            yield from _compare(field, answer.get(name) if isinstance(answer, dict) else None)
    else:
        yield truth == answer


def drive(target: Target, cases: Sequence[Case], concurrency: int) -> tuple[list[Outcome], float]:
    """The outcomes, and the seconds that all of them took."""
    return asyncio.run(_drive(target, cases, concurrency))


async def _drive(target: Target, cases: Sequence[Case], concurrency: int) -> tuple[list[Outcome], float]:
    key = os.environ.get("LOADTEST_API_KEY")
    waiting = iter(cases)
    outcomes: list[Outcome] = []
    async with aiohttp.ClientSession(
        headers={"Authorization": f"Bearer {key}"} if key else None,
        connector=aiohttp.TCPConnector(limit=concurrency, force_close=True),
        timeout=aiohttp.ClientTimeout(_REQUEST_SECONDS),
    ) as session:

        async def user() -> None:
            for case in waiting:
                outcomes.append(await _ask(session, target, case))

        started = time.perf_counter()
        await asyncio.gather(*(user() for _ in range(concurrency)))
        return outcomes, time.perf_counter() - started


def request_body(model: str, case: Case) -> Json:
    return whole_request_body(model, case) | {"stream": True, "stream_options": {"include_usage": True}}


def whole_request_body(model: str, case: Case) -> Json:
    body: Json = {
        "model": model,
        "messages": case.messages(),
        "temperature": 0,
        "max_tokens": case.max_tokens,
        # The instructions already show the fields. Other servers ignore this, and all get the same prompt.
        "schema_in_prompt": False,
    }
    if case.cache_salt:
        body["cache_salt"] = case.cache_salt
    if case.schema is None:
        return body | {"ignore_eos": True}
    wrapper = {"name": "answer", "strict": True, "schema": case.schema}
    return body | {"response_format": {"type": "json_schema", "json_schema": wrapper}}


async def _ask(session: aiohttp.ClientSession, target: Target, case: Case) -> Outcome:
    started = time.perf_counter()
    text, finish_reason, tokens, first_token_at = "", None, 0, None
    async with session.post(f"{target.base_url}/chat/completions", json=request_body(target.model, case)) as response:
        if not response.ok:
            raise RuntimeError(f"{target.name} answered {response.status}: {await response.text()}")
        async for line in response.content:
            if not line.startswith(b"data: {"):
                continue
            chunk = json.loads(line.removeprefix(b"data: "))
            tokens = (chunk.get("usage") or {}).get("completion_tokens", tokens)
            for choice in chunk.get("choices", ()):
                text += choice["delta"].get("content") or ""
                finish_reason = choice.get("finish_reason") or finish_reason
            if text and first_token_at is None:
                first_token_at = time.perf_counter()
    ended = time.perf_counter()
    return Outcome(case, text, finish_reason, tokens, (first_token_at or ended) - started, ended - started)
