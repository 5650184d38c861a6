"""Starts the engine and the HTTP server, and stops both."""

import asyncio
import contextlib
import gc
import ipaddress
import logging
import signal
import socket
import sys
from typing import TYPE_CHECKING

import psutil
import uvloop

from strictserve.api.app import build_app
from strictserve.api.listener import STOP_SIGNALS, Listener, bind
from strictserve.api.services import Services
from strictserve.cli.startup.progress import Progress
from strictserve.cli.startup.warm_up import warm_up
from strictserve.core.logs import set_up_logs
from strictserve.core.settings import Settings
from strictserve.engine.environment import prepare_environment

if TYPE_CHECKING:
    from strictserve.engine.client import Engine

logger = logging.getLogger(__name__)


def serve(settings: Settings, engine_flags: list[str]) -> None:
    set_up_logs(settings.log_format)
    progress = Progress()
    # The port is claimed first, so that a clash shows now and not after a minute of loading.
    claimed = bind(settings.host, settings.port)
    if not (settings.api_keys or ipaddress.ip_address(claimed.getsockname()[0]).is_loopback):
        logger.warning("There is no --api-key, so anyone who can reach %s can use the model.", settings.host)
    # The listener takes these over when it starts to serve.
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, lambda *_: sys.exit(0))
    try:
        engine = _start_engine(settings, engine_flags, progress)
        try:
            uvloop.run(_run(engine, settings, claimed, progress))
        finally:
            engine.shut_down()
    finally:
        _end_children()


def _start_engine(settings: Settings, engine_flags: list[str], progress: Progress) -> "Engine":
    with progress.stage("importing vLLM"):
        prepare_environment()
        from strictserve.engine.client import Engine
        from strictserve.engine.config import configure, describe
        from strictserve.engine.other_node import is_other_node, run_workers
    with progress.stage("reading the model's configuration and tokenizer"):
        setup = configure(engine_flags, settings)
    progress.say(describe(setup))
    if is_other_node(setup):
        progress.say("running workers for the first node, which is the one that serves")
        run_workers(setup)
        logger.error("A worker ended.")
        sys.exit(1)
    with progress.stage("loading the model (the first start downloads it)"):
        return Engine(setup)


async def _run(engine: "Engine", settings: Settings, claimed: socket.socket, progress: Progress) -> None:
    services = Services(engine, settings)
    try:
        app = build_app(services)
        with progress.stage("warming up"):
            await engine.load_adapters()
            await warm_up(app, settings)
            # A large body sets off a full collection, which would stall every stream while it went through the
            # many objects that the imports have made.
            gc.collect()
            gc.freeze()
        listener = Listener(app, settings, engine.max_sequences, lambda: engine.is_dead)
        claimed.listen(listener.config.backlog)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        progress.say(f"ready at http://{host}:{claimed.getsockname()[1]}/v1")
        watching = asyncio.create_task(engine.watchdog.run())
        models = [*engine.model_names, *([settings.upstream.model] if settings.upstream else [])]
        async with services.storage.serving(app, listener.admission, models):
            await listener.serve([claimed])
        watching.cancel()
        if not listener.stop_requests:
            logger.error("The engine died: %s.", engine.cause_of_death())
            sys.exit(1)
    finally:
        await services.close()


def _end_children() -> None:
    """Ends whatever a failed or interrupted start left. The resource tracker stays to free shared memory, then goes."""
    children = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "resource_tracker" not in " ".join(child.cmdline()):
                child.kill()
                children.append(child)
    psutil.wait_procs(children, timeout=3)
