"""Engine settings that suit this machine's CPUs. Flags and variables that the operator sets come first."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

_NATIVE_BFLOAT16 = {"avx512_bf16", "amx_bf16", "bf16"}
_FEW_CORES = 4
_GIB = 1 << 30


@dataclass(frozen=True)
class Machine:
    cpu_flags: frozenset[str]
    cores: int
    core_quota: float | None
    free_bytes: int
    memory_nodes: int = 1

    @classmethod
    def detect(cls, root: Path = Path("/")) -> "Machine":
        cgroup = root / "sys/fs/cgroup"
        quota, period = _words(cgroup / "cpu.max") or ("max", "")
        (memory_limit,) = _words(cgroup / "memory.max") or ("max",)
        free = psutil.virtual_memory().available
        return cls(
            cpu_flags=frozenset(_words(root / "proc/cpuinfo")),
            cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
            core_quota=None if quota == "max" else int(quota) / int(period),
            free_bytes=free if memory_limit == "max" else min(free, int(memory_limit)),
            memory_nodes=len(list(root.glob("sys/devices/system/node/node[0-9]*"))) or 1,
        )

    def engine_defaults(self) -> dict[str, Any]:
        return {
            # Emulated bfloat16 is many times slower than float32.
            "dtype": "bfloat16" if self.cpu_flags & _NATIVE_BFLOAT16 else "float32",
            "kv_cache_memory_bytes": min(max(self.free_bytes // 8, _GIB), self.free_bytes // 3),
            # The prefix cache shares whole blocks only, and vLLM's 128 tokens are more than many prompts have.
            "block_size": 32,
            # While others wait, a long prompt is read in pieces this size, or they would stall for all of it.
            "long_prefill_token_threshold": 128,
            # Compiling needs a C++ compiler and minutes at every new start.
            "enforce_eager": True,
        }

    def thread_variables(self, workers: int = 1) -> dict[str, str]:
        # A thread for each of the host's cores would spend a container's quota on spinning.
        usable = min(self.cores, self.core_quota or self.cores)
        # vLLM binds each worker to a memory node of its own, and fails where there are too few.
        if usable < self.cores or workers > self.memory_nodes:
            threads = max(1, math.ceil(usable) // workers)
            return {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": str(threads)}
        if self.cores <= _FEW_CORES:
            return {"VLLM_CPU_NUM_OF_RESERVED_CPU": "0"}
        return {}


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
