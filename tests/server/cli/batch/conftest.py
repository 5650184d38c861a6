import json
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import tenacity

from strictserve import cli
from strictserve.cli.batch import pacing, sender
from tests.support.mock_replicas import mock_replicas

SCHEMA = {"$ref": "#/$defs/Pet", "$defs": {"Pet": {"properties": {"name": {}, "tags": {}, "age": {}}}}}


class Run(NamedTuple):
    status: int
    sent: list
    said: str


@pytest.fixture
def replicas():
    with mock_replicas() as server:
        yield server


@pytest.fixture
def extract(tmp_path, monkeypatch, capsys, replicas):
    """Runs the command in a folder of its own, with its waits shortened."""

    def run(*flags):
        replicas.answered = []
        monkeypatch.setattr(sys, "argv", ["strictserve", "extract", "--schema=pet.json", "--url", replicas.url, *flags])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        said = capsys.readouterr().err
        assert "Traceback" not in said, said
        return Run(ending.value.code, sorted(replicas.answered), said)

    monkeypatch.setattr(sender, "_BACKOFF", tenacity.wait_random_exponential(multiplier=0.001, min=0.001, max=0.01))
    monkeypatch.setattr(pacing, "_FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(pacing, "_LONGEST_PAUSE_SECONDS", 0.01)
    monkeypatch.chdir(tmp_path)
    Path("pet.json").write_text(json.dumps(SCHEMA))
    return run
