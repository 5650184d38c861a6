"""Lets two processes share the suite, as `make test` has them do."""

import os

import pytest


def pytest_configure():
    if "PYTEST_XDIST_WORKER" in os.environ:
        # An engine's threads wait for each other, which wastes a core that the other process is using.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")


@pytest.fixture(scope="session", autouse=True)
def _private_state(tmp_path_factory):
    """No test may reach the store of the user who runs it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.delenv("STRICTSERVE_STORE", raising=False)
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a server or a file's fixtures run in one process, so that each is set up once."""
    share_a_server = {item.path for item in items if "server" in item.fixturenames}
    for item in items:
        group = item.path.parent.name if item.path in share_a_server else f"{item.path.parent.name}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
