"""What a GPU's host needs beyond the wheels. It is checked before the model loads, which can take many minutes."""

import os
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from strictserve.core.errors import StartError

# The first driver for each major version of CUDA.
_DRIVERS = {12: 525, 13: 580}
# vLLM turns these on without looking for nvcc, which compiles them at first use. Each has a stand-in that needs none.
_NEED_TOOLKIT = ("VLLM_USE_FLASHINFER_SAMPLER", "VLLM_ALLREDUCE_USE_FLASHINFER", "VLLM_USE_DEEP_GEMM")


@dataclass(frozen=True)
class CudaHost:
    """Each version is a major version of CUDA."""

    wheel_version: int
    driver_version: int
    toolkit_version: int | None
    has_c_compiler: bool
    has_python_headers: bool

    @classmethod
    def detect(cls, wheel_version: int, driver_version: int) -> "CudaHost":
        compilers = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]
        has_headers = (Path(sysconfig.get_path("include")) / "Python.h").exists()
        return cls(wheel_version, driver_version, _toolkit_version(), any(map(shutil.which, compilers)), has_headers)

    @property
    def has_toolkit(self) -> bool:
        return self.toolkit_version == self.wheel_version

    def require_essentials(self) -> None:
        lacks = []
        if self.driver_version < self.wheel_version and not _uses_forward_compatibility():
            driver = f" (version {_DRIVERS[self.wheel_version]} or later)" if self.wheel_version in _DRIVERS else ""
            lacks.append(
                f"an NVIDIA driver for CUDA {self.wheel_version}{driver}: this one is for {self.driver_version} "
                "(on a data centre GPU with NVIDIA's cuda-compat package, set VLLM_ENABLE_CUDA_COMPATIBILITY=1 instead)"
            )
        if not self.has_c_compiler:
            lacks.append("a C compiler, with which Triton builds its launchers: install gcc, or set CC")
        if not self.has_python_headers:
            lacks.append("Python.h, which Triton's launchers include: install python3-dev")
        if lacks:
            raise StartError(f"this host lacks {'; and '.join(lacks)}.")

    def variables(self) -> dict[str, str]:
        return {} if self.has_toolkit else dict.fromkeys(_NEED_TOOLKIT, "0")

    def engine_defaults(self) -> dict[str, str]:
        return {} if self.has_toolkit else {"gdn_prefill_backend": "triton"}

    def prepare(self) -> None:
        """Variables that the operator has set come first."""
        self.require_essentials()
        for name, value in self.variables().items():
            os.environ.setdefault(name, value)
        if self.has_toolkit:
            # FlashInfer runs ninja from the PATH, and pip put it beside a Python that may not be there.
            os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])


def _uses_forward_compatibility() -> bool:
    """vLLM then loads NVIDIA's compatibility libraries, while NVML still reports the old driver's CUDA version."""
    return os.environ.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").strip().lower() in ("1", "true")


def _toolkit_version() -> int | None:
    """Of the nvcc that FlashInfer would run. It needs a C++ compiler too."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    nvcc = (
        shutil.which(f"{home}/bin/nvcc") if home else shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    )
    if not (nvcc and shutil.which(os.environ.get("CXX") or "c++")):
        return None
    release = re.search(r"release (\d+)", subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout)
    return int(release[1]) if release else None
