"""The environment that the engine's processes start in."""

import subprocess
import sys

import psutil

from tests.support.calls import wait_for
from tests.support.servers import all_gone


def test_children_follow_a_server_that_is_killed_outright():
    child = "import time; print('started', flush=True); time.sleep(120)"
    program = (
        "import subprocess, sys; from strictserve.engine.environment import prepare_environment; "
        f"prepare_environment(); subprocess.run([sys.executable, '-c', {child!r}])"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"started\n"
        children = psutil.Process(parent.pid).children()
        parent.kill()
    assert children
    wait_for(lambda: all_gone(children), 30)
