"""`strictserve serve` names what stops it before an engine starts."""

import socket
import subprocess

from tests.support.models import MODEL
from tests.support.servers import strictserve_command


def failure(*arguments):
    result = subprocess.run(strictserve_command(*arguments), capture_output=True, text=True, timeout=300)
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_port_in_use_is_reported_before_anything_loads():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = failure("--port", str(port))
    assert f"cannot listen on 127.0.0.1:{port}" in message
    assert "importing" not in message


def test_a_tokenizer_that_cannot_be_masked_stops_the_start():
    message = failure(MODEL, "--port", "0", "--tokenizer", "google-bert/bert-base-uncased")
    assert "cannot mask the tokens of google-bert/bert-base-uncased" in message
