"""One more server, for all that the shared one lacks: a model that sees, a LoRA adapter, a key, and few KV blocks."""

import json

import httpx
import pytest

from tests.e2e.vision.reference import ADAPTER, KEY, MODEL, PROCESSING, save_adapter
from tests.support.servers import SMALL_MEMORY, TLS, launch, strictserve_command


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vision")
    save_adapter(folder / "adapter")
    flags = f"{MODEL} --dtype float32 --max-model-len 320 --max-num-seqs 8 --num-gpu-blocks-override 12 --api-key {KEY}"
    flags += f" --enable-lora --lora-modules {ADAPTER}={folder / 'adapter'} --grace-period 0"
    flags += " --limit-mm-per-prompt.image 2 --max-num-batched-tokens 128"
    command = strictserve_command(*flags.split(), *SMALL_MEMORY, "--mm-processor-kwargs", json.dumps(PROCESSING))
    with launch(command, folder / "log") as server:
        server.wait_until_up()
        yield server


@pytest.fixture
def http(server):
    with httpx.Client(
        base_url=server.url, headers={"Authorization": f"Bearer {KEY}"}, timeout=300, verify=TLS
    ) as client:
        yield client
