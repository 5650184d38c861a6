"""Finds the outside programs that check `deploy/`."""

import shutil
import subprocess

import pytest


def require(*programs):
    if missing := [program for program in programs if shutil.which(program) is None]:
        pytest.skip(f"needs {', '.join(missing)} on the PATH: see scripts/install-test-tools.sh")


def output_of(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
