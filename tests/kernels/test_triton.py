"""Triton reads TRITON_INTERPRET on import, so what runs without a GPU runs in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from kernel_checks import DTYPES, LAYOUTS, check_layout, check_measuring, check_running_ahead

KERNELS = Path(__file__).parents[2] / "kernels"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


def output_of(script, **variables):
    environment = os.environ | {"PYTHONPATH": str(KERNELS)} | variables
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name(script)], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_the_interpreted_kernel_matches_the_reference():
    cases = output_of("interpret.py", TRITON_INTERPRET="1")
    assert len(cases) == len(DTYPES) * len(LAYOUTS)


def test_the_kernel_compiles_for_an_h100(tmp_path):
    compiled = output_of("compile_for_h100.py", TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))
    assert len(compiled) == len(DTYPES) * len(LAYOUTS)


@needs_gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.name)
def test_the_gpu_matches_the_reference(dtype, layout):
    check_layout(torch.device("cuda"), dtype, layout)
    check_measuring(torch.device("cuda"), dtype, layout)


@needs_gpu
def test_the_host_can_run_ahead_of_the_gpu():
    check_running_ahead(torch.device("cuda"))
