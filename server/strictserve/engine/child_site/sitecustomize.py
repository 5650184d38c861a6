"""Python runs this first in every process that the server starts, some of which vLLM gives no hook into."""

import faulthandler
import importlib.machinery
import importlib.util
import os
import resource
import sys
import threading
import time
from pathlib import Path

# Several times what a pool's worker has, so that a grammar which compiled there cannot overflow a stack in the engine.
_STACK_BYTES = 64 << 20


def _widen_stacks() -> None:
    """A thread's stack would follow `ulimit -s`, and be a mere 2 MiB where that is unlimited."""
    threading.stack_size(_STACK_BYTES)
    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    if 0 <= soft < _STACK_BYTES:
        resource.setrlimit(resource.RLIMIT_STACK, (hard if 0 <= hard < _STACK_BYTES else _STACK_BYTES, hard))


def _exit_with(parent: int) -> None:
    # A parent that is killed outright cannot stop its children.
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _run_shadowed_sitecustomize() -> None:
    elsewhere = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_widen_stacks()
faulthandler.enable()  # A crash in native code then shows where Python was.
sys.modules.update(dict.fromkeys(os.environ.get("STRICTSERVE_HIDDEN_MODULES", "").split()))  # type: ignore[arg-type]
# The resource tracker must outlive the others to free their shared memory, and then ends by itself.
if "resource_tracker" not in " ".join(sys.orig_argv):
    threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
_run_shadowed_sitecustomize()
