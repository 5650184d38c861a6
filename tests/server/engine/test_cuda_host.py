"""A GPU's host starts without a CUDA toolkit, or is told what it lacks. No GPU is needed for that."""

import os
import shutil
from dataclasses import replace

import pytest

from strictserve.core.errors import StartError
from strictserve.engine.cuda_host import CudaHost


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a program on a PATH that is otherwise empty."""
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path / "bin"), "CUDA_HOME": str(tmp_path)})
    (tmp_path / "bin").mkdir()

    def install(name, says=""):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho '{says}'\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return install


def host(driver=13):
    return replace(CudaHost.detect(13, driver), has_python_headers=True)


def test_all_that_is_lacking_is_named_at_once(install):
    with pytest.raises(StartError, match=r"580 or later.*for 12.*install gcc.*python3-dev"):
        replace(host(driver=12), has_python_headers=False).prepare()


def test_an_old_driver_is_taken_with_forward_compatibility_only(install):
    install("gcc")
    os.environ["VLLM_ENABLE_CUDA_COMPATIBILITY"] = "0"
    with pytest.raises(StartError, match="VLLM_ENABLE_CUDA_COMPATIBILITY=1"):
        host(driver=12).prepare()
    os.environ["VLLM_ENABLE_CUDA_COMPATIBILITY"] = "1"
    host(driver=12).prepare()
    assert os.environ["VLLM_USE_DEEP_GEMM"] == "0"


@pytest.mark.parametrize("programs", [{}, {"nvcc": "release 13.0,"}, {"nvcc": "release 11.8,", "c++": ""}])
def test_without_a_usable_toolkit_nothing_is_compiled_with_it(install, programs):
    for name, says in {"gcc": "", **programs}.items():
        install(name, says)
    os.environ["VLLM_USE_DEEP_GEMM"] = "1"
    host().prepare()
    assert (os.environ["VLLM_USE_FLASHINFER_SAMPLER"], os.environ["VLLM_USE_DEEP_GEMM"]) == ("0", "1")
    assert host().engine_defaults() == {"gdn_prefill_backend": "triton"}


def test_with_a_toolkit_vllm_keeps_its_defaults_and_finds_ninja(install):
    for name in ("gcc", "c++", "nvcc"):
        install(name, "Cuda compilation tools, release 13.0, V13.0.88")
    host().prepare()
    assert not [name for name in os.environ if name.startswith("VLLM")]
    assert shutil.which("ninja")
