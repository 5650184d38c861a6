"""Starts the engine and the HTTP server, and stops both."""

import asyncio
import contextlib
import json
import signal
import socket
import sys
from typing import TYPE_CHECKING

import psutil
import uvicorn
import uvloop

from strictserve.api.app import build_app
from strictserve.constraints import Constraint
from strictserve.engine.environment import prepare_environment
from strictserve.errors import ApiError, StartError
from strictserve.generation import FreeEnding, Sampling
from strictserve.progress import Progress
from strictserve.service import Order, Service
from strictserve.settings import Settings

if TYPE_CHECKING:
    from strictserve.engine.client import Engine

_GRACE_SECONDS = 20


def serve(settings: Settings, engine_flags: list[str]) -> None:
    progress = Progress()
    # The port is claimed first, so that a clash shows now and not after a minute of loading.
    listener = _bind(settings.host, settings.port)
    # uvicorn takes these over while it serves, and raises them again once it has drained.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: sys.exit(0))
    try:
        engine = _start_engine(settings, engine_flags, progress)
        try:
            uvloop.run(_run(engine, settings, listener, progress))
        finally:
            engine.shut_down()
    finally:
        _end_children()


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        raise StartError(
            f"cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    return listener


def _start_engine(settings: Settings, engine_flags: list[str], progress: Progress) -> "Engine":
    with progress.stage("importing vLLM"):
        prepare_environment()
        from strictserve.engine.client import Engine
        from strictserve.engine.config import configure, describe
    with progress.stage("reading the model's configuration and tokenizer"):
        setup = configure(engine_flags, settings)
    progress.say(describe(setup))
    with progress.stage("loading the model (the first start downloads it)"):
        return Engine(setup)


async def _run(engine: "Engine", settings: Settings, listener: socket.socket, progress: Progress) -> None:
    service = Service(engine, settings)
    try:
        with progress.stage("warming up"):
            await _warm_up(service)
        config = uvicorn.Config(
            build_app(service), log_level="warning", lifespan="off", timeout_graceful_shutdown=_GRACE_SECONDS
        )
        server = uvicorn.Server(config)
        listener.listen(config.backlog)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        progress.say(f"ready at http://{host}:{listener.getsockname()[1]}/v1")
        watchdog = asyncio.create_task(_stop_with_engine(engine, server))
        await server.serve([listener])
        if watchdog.done():
            sys.exit("strictserve: the engine died. Its last words are above.")
    finally:
        await service.close()


async def _warm_up(service: Service) -> None:
    """Runs each path that builds something on first use, which would otherwise stall all traffic."""
    prompt = service.prompter.completion("Hello", None)
    sampling = Sampling(temperature=1, top_p=0.9, presence_penalty=0.1, seed=0, logprobs=1)
    # A fixed record and an open string, which go to different grammar engines.
    for field, n in (({"type": "boolean"}, 1), ({"type": "string", "maxLength": 100}, 2)):
        schema = Constraint(json.dumps({"type": "object", "properties": {"a": field}, "required": ["a"]}), "schema")
        order = Order([prompt], "prompt", schema, sampling, FreeEnding(), max_tokens=12, close_on_limit=True, n=n)
        try:
            async for _ in service.answer(order):
                pass
        except ApiError as error:
            raise StartError(f"the warm-up request failed: {error}") from None


async def _stop_with_engine(engine: "Engine", server: uvicorn.Server) -> None:
    while not engine.is_dead:
        await asyncio.sleep(0.5)
    server.should_exit = True


def _end_children() -> None:
    """Ends whatever a failed or interrupted start left. The resource tracker stays to free shared memory, then goes."""
    children = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "resource_tracker" not in " ".join(child.cmdline()):
                child.kill()
                children.append(child)
    psutil.wait_procs(children, timeout=3)
