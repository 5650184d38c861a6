"""The RayJob's command, against the command line and the cluster beside it."""

import argparse
import shlex
import subprocess

import pytest
import yaml

from strictserve.cli.commands import extract
from tests.support.servers import DEPLOY

CONFIG, JOB = yaml.safe_load_all((DEPLOY / "ray/rayjob.yaml").read_text())
SCRIPT = CONFIG["data"][JOB["spec"]["entrypoint"].removeprefix("bash /task/")]


def test_the_command_fits_the_cluster():
    parser = argparse.ArgumentParser()
    extract.add_parser(parser.add_subparsers())
    options, engine_flags = parser.parse_known_args(shlex.split(SCRIPT.replace("\\\n", "").splitlines()[0])[1:])
    cluster = JOB["spec"]["rayClusterSpec"]
    (workers,) = cluster["workerGroupSpecs"]
    gpus = workers["replicas"] * int(
        workers["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
    )
    assert options.ray and options.actors * options.gpus_per_actor == gpus
    assert engine_flags == ["--max-model-len", "4096"]
    assert options.schema.removeprefix("/task/") in CONFIG["data"]
    for pins in (DEPLOY / "ray/Dockerfile", DEPLOY.parent / "requirements/ray.txt"):
        assert f"=={cluster['rayVersion']}" in pins.read_text()


@pytest.mark.parametrize(("status", "is_tried_again"), [(0, False), (1, False), (3, True), (137, True)])
def test_only_a_job_that_stopped_early_is_tried_again(status, is_tried_again):
    done = subprocess.run(["bash", "-c", f"strictserve() {{ return {status}; }}; {SCRIPT}"])
    assert bool(done.returncode) == is_tried_again
