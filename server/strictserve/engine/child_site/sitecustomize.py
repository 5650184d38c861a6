"""Python runs this first in every process that the server starts, some of which vLLM gives no hook into."""

import importlib.machinery
import importlib.util
import os
import sys
import threading
import time
from pathlib import Path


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


sys.modules.update(dict.fromkeys(os.environ.get("STRICTSERVE_HIDDEN_MODULES", "").split()))  # type: ignore[arg-type]
# The resource tracker must outlive the others to free their shared memory, and then ends by itself.
if "resource_tracker" not in " ".join(sys.orig_argv):
    threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
_run_shadowed_sitecustomize()
