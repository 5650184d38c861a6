"""Sends probes with no retries, and sorts what comes back."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import aiohttp

from loadtests.operation.probes import CHAT, Json, Probe

VALID, INVALID, REFUSED, HUNG, HUNG_UP = "valid", "invalid", "429", "hung", "hung up by us"

_HANG_SECONDS = 240


class Traffic:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.verdicts: Counter[str] = Counter()
        self.valid_kinds: set[str] = set()
        self.refusal_seconds: list[float] = []
        self._session = session

    def only(self, *verdicts: str) -> bool:
        """Whether some answers were valid, and all others had one of these verdicts."""
        return self.verdicts[VALID] > 0 and self.verdicts.keys() <= {VALID, *verdicts}

    def __str__(self) -> str:
        return ", ".join(f"{count} {verdict}" for verdict, count in self.verdicts.most_common())

    async def ask(self, probe: Probe, patience: float | None = None) -> str:
        began = time.monotonic()
        try:
            verdict = await asyncio.wait_for(self._judge(probe), patience or _HANG_SECONDS)
        except TimeoutError:
            verdict = HUNG_UP if patience else HUNG
        except aiohttp.ClientConnectorError:
            verdict = "could not connect"
        except aiohttp.ClientError as error:
            verdict = type(error).__name__
        self.verdicts[verdict] += 1
        if verdict == VALID:
            self.valid_kinds.add(probe.kind)
        if verdict == REFUSED:
            self.refusal_seconds.append(time.monotonic() - began)
        return verdict

    @asynccontextmanager
    async def users(self, count: int, draw: Callable[[], tuple[Probe, float | None]]) -> AsyncIterator[None]:
        """Each asks again as soon as it has an answer. Leaving the block waits for their last ones."""
        done = asyncio.Event()

        async def user() -> None:
            while not done.is_set():
                if await self.ask(*draw()) not in (VALID, HUNG_UP):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(done.wait(), 1)

        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                group.create_task(user())
            yield
            done.set()

    async def _judge(self, probe: Probe) -> str:
        async with self._session.post(probe.path, json=probe.body) as response:
            raw = await response.text()
        if response.status == 429 and "Retry-After" in response.headers:
            return REFUSED
        if response.content_type == "text/event-stream":
            replies = [json.loads(line[6:]) for line in raw.split("\n") if line.startswith("data: {")]
        elif response.content_type == "application/json":
            replies = [json.loads(raw)]
        else:
            return f"status {response.status}"
        if error := next((reply["error"] for reply in replies if reply.get("error")), None):
            return f"error {error['code']}"
        text, ending = _chat_answer(replies) if probe.path == CHAT else _other_answer(probe.kind, replies[0])
        if ending not in ("stop", "tool_calls", "completed"):
            return f"ended with {ending}"
        if probe.valid.fullmatch(text):
            return VALID
        print(f"Invalid: {text!r} for {probe.body}", flush=True)
        return INVALID


def _chat_answer(replies: list[Json]) -> tuple[str, str | None]:
    text, ending = "", None
    for choice in (choice for reply in replies for choice in reply["choices"]):
        message = choice.get("delta") or choice.get("message") or {}
        text += message.get("content") or ""
        text += "".join(call["function"].get("arguments") or "" for call in message.get("tool_calls") or ())
        ending = choice.get("finish_reason") or ending
    return text, ending


def _other_answer(kind: str, reply: Json) -> tuple[str, str | None]:
    if kind == "decisions":
        return reply["answers"][0]["choice"], "stop"
    if kind == "extractions":
        ending = next((item["error"]["code"] for item in reply["data"] if "error" in item), "stop")
        return "\n".join(json.dumps(item.get("value")) for item in reply["data"]), ending
    return "".join(part["text"] for item in reply["output"] for part in item["content"]), reply["status"]


@asynccontextmanager
async def traffic_to(url: str) -> AsyncIterator[Traffic]:
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(url, connector=connector, timeout=aiohttp.ClientTimeout()) as session:
        yield Traffic(session)
