"""One real server with the real model, shared by the end-to-end tests."""

import httpx
import openai
import pytest

from tests.e2e.browser import tab, visit  # noqa: F401
from tests.support.calls import CONTEXT_TOKENS, TEMPLATE
from tests.support.mock_upstream import mock_upstream
from tests.support.models import MODEL
from tests.support.servers import SMALL_MEMORY, TLS, launch, strictserve_command


@pytest.fixture(scope="session")
def upstream():
    with mock_upstream() as mock:
        yield mock


@pytest.fixture(scope="session")
def server(tmp_path_factory, upstream):
    flags = f"--behind-router --dtype float32 --max-model-len {CONTEXT_TOKENS} {MODEL}"
    command = strictserve_command(*flags.split(), *SMALL_MEMORY, "--chat-template", str(TEMPLATE), *upstream.flags)
    with launch(command, tmp_path_factory.mktemp("server") / "log", upstream.variables) as server:
        server.wait_until_up()
        yield server


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, timeout=300, verify=TLS) as client:
        yield client


@pytest.fixture
def sdk(server):
    connection = openai.DefaultHttpxClient(verify=TLS)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0, http_client=connection) as client:
        yield client
