"""A replica without an engine: the real listener, routes, store and batch runner, in front of a model that echoes.

It starts in milliseconds, so tests can have two of them, and can kill them often.
"""

import asyncio
import json
import threading
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import httpx
import openai
from fastapi import APIRouter, FastAPI

from strictserve.api import errors
from strictserve.api.formatters import ChatFormatter
from strictserve.api.intake import JsonRoute
from strictserve.api.listener import Listener, bind
from strictserve.api.protocol import ChatCompletionRequest
from strictserve.api.replies import reply
from strictserve.api.routes import batches, files, responses
from strictserve.api.storage import Storage
from strictserve.core.admission import counted
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta, Outputs, Usage
from strictserve.core.settings import Settings
from strictserve.core.store_settings import StoreSettings
from tests.support.servers import TLS

ECHO = "echo"


class LightReplica:
    """The answer lists the conversation. Its last message can also say what else should happen:

    `refuse` gets a 400, `fail N` gets a 500 the first N times, and `wait` goes on only while `may_finish` is set.
    """

    http: httpx.Client

    def __init__(
        self,
        store: StoreSettings | None,
        model: str = ECHO,
        slots: int = 4,
        port: int = 0,
        answer_seconds: float = 0,
        **settings: Any,
    ) -> None:
        self.storage = Storage(Settings(store=store, **settings))
        self.engine = SimpleNamespace(model_names=[model], spelling=bytes)
        self.may_finish = threading.Event()
        self.asked: list[str] = []
        self.open_sequences = 0
        self._answer_seconds = answer_seconds
        self._socket = bind("127.0.0.1", port)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._app = self._build_app()
        self.listener = Listener(self._app, Settings(**settings), slots, lambda: False)
        self.listener.capture_signals = nullcontext  # type: ignore[method-assign, assignment]
        self._socket.listen()

    async def serve(self) -> None:
        async with self.storage.serving(self._app, self.listener.admission, self.engine.model_names):
            await self.listener.serve([self._socket])

    def require_model(self, name: str | None) -> str:
        return name or ECHO

    async def generate(self, request: Any, score_fields: bool) -> Outputs:
        if request.messages[-1]["content"] == "refuse":
            raise ApiError("It was refused.", param="messages", code="invalid_value")
        async with aclosing(counted(self._sequence(request.messages))) as deltas:
            async for delta in deltas:
                yield 0, delta

    async def _sequence(self, messages: list[dict[str, Any]]) -> AsyncGenerator[Delta]:
        last = messages[-1]["content"]
        self.asked.append(last[:32])
        if last.startswith("fail ") and self.asked.count(last) <= int(last.split()[1]):
            raise ApiError("It failed.", status=500)
        text = json.dumps([f"{each['role']}: {each['content'][:200]}" for each in messages], ensure_ascii=False)
        self.open_sequences += 1
        try:
            yield Delta(text[:1])
            await asyncio.sleep(self._answer_seconds)
            while last.startswith("wait") and not self.may_finish.is_set():
                await asyncio.sleep(0.01)
            yield Delta(text[1:], finish_reason="stop", usage=Usage(7, 5))
        finally:
            self.open_sequences -= 1

    def _build_app(self) -> FastAPI:
        app, chat = FastAPI(), APIRouter(route_class=JsonRoute)
        for kind in errors.HANDLED:
            app.add_exception_handler(kind, errors.respond_to_failure)
        services: Any = self
        for module in (batches, files, responses):
            app.include_router(module.routes(services))

        @chat.post("/v1/chat/completions")
        async def create_chat_completion(body: ChatCompletionRequest) -> Any:
            outputs = self.generate(await _unrendered(self, body), False)
            return await reply(outputs, ChatFormatter(body, ECHO, bytes), body.stream)

        app.include_router(chat)
        return app

    def sdk(self, key: str = "unused") -> openai.OpenAI:
        connection = openai.DefaultHttpxClient(verify=TLS)
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, http_client=connection)


async def _unrendered(services: Any, body: Any) -> Any:
    body.refuse_unsupported()
    return SimpleNamespace(messages=body.as_conversation().messages, output_format=SimpleNamespace(calling=None))


@contextmanager
def light_replica(store: StoreSettings | None, **options: Any) -> Iterator[LightReplica]:
    """It runs in a thread, and `http` is a client for it."""
    replica = LightReplica(store, **options)
    thread = threading.Thread(target=asyncio.run, args=(replica.serve(),))
    with patch.object(responses, "chat_request", _unrendered):
        thread.start()
        try:
            with httpx.Client(base_url=replica.url, timeout=60, verify=TLS) as replica.http:
                yield replica
        finally:
            replica.listener.stop_requests = 2
            thread.join()
