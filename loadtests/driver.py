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
    computed_prompt_tokens: int = 0
    """Those that the server does not report as cached."""
    calls: tuple[tuple[str, str], ...] = ()
    """Each tool call's name and arguments."""

    def value(self) -> Json | None:
        """The answer, if it is a finished document or finished calls, which their schemas accept."""
        if self.case.tools:
            return self._valid_calls() if self.finish_reason == "tool_calls" else None
        if self.case.schema is None or self.finish_reason != "stop":
            return None
        return _valid(self.text, self.case.schema)

    def fields_right(self) -> list[bool]:
        return list(_compare(self.case.truth, self.value())) if self.case.truth else []

    def _valid_calls(self) -> Json | None:
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in self.case.tools}
        calls = [{"name": name, "arguments": _valid(text, schemas.get(name, False))} for name, text in self.calls]
        return None if any(call["arguments"] is None for call in calls) else {"calls": calls}


def _valid(text: str, schema: Json | bool) -> Json | None:
    try:
        value: Json = json.loads(text)
    except ValueError:
        return None
    return value if jsonschema.Draft202012Validator(schema).is_valid(value) else None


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
    if case.tools:
        return body | {"tools": list(case.tools)}
    if case.schema is None:
        return body | {"ignore_eos": True}
    wrapper = {"name": "answer", "strict": True, "schema": case.schema}
    return body | {"response_format": {"type": "json_schema", "json_schema": wrapper}}


async def _ask(session: aiohttp.ClientSession, target: Target, case: Case) -> Outcome:
    started = time.perf_counter()
    text, finish_reason, first_token_at = "", None, None
    usage: Json = {}
    calls: dict[int, tuple[str, str]] = {}
    async with session.post(f"{target.base_url}/chat/completions", json=request_body(target.model, case)) as response:
        if not response.ok:
            raise RuntimeError(f"{target.name} answered {response.status}: {await response.text()}")
        async for line in response.content:
            if not line.startswith(b"data: {"):
                continue
            chunk = json.loads(line.removeprefix(b"data: "))
            usage = chunk.get("usage") or usage
            for choice in chunk.get("choices", ()):
                text += choice["delta"].get("content") or ""
                for call in choice["delta"].get("tool_calls") or ():
                    (name, arguments), more = calls.get(call["index"], ("", "")), call.get("function") or {}
                    calls[call["index"]] = name + (more.get("name") or ""), arguments + (more.get("arguments") or "")
                finish_reason = choice.get("finish_reason") or finish_reason
            if (text or calls) and first_token_at is None:
                first_token_at = time.perf_counter()
    ended = time.perf_counter()
    times = (first_token_at or ended) - started, ended - started
    computed = usage.get("prompt_tokens", 0) - (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    return Outcome(
        case, text, finish_reason, usage.get("completion_tokens", 0), *times, computed, tuple(calls.values())
    )
