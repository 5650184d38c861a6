"""Compiles the Triton kernel for sm_90 as a launch would, with no GPU, and prints a line for each case."""

import itertools
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from kernel_checks import DTYPES, LAYOUTS
from strictserve_kernels import gpu

triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
)

# A warm-up specialises and compiles for the launch's own arguments, and stops short of the GPU.
compiled = []


def only_compile(kernel):
    run = kernel.run
    kernel.run = lambda *arguments, **options: compiled.append(run(*arguments, **options | {"warmup": True}))


only_compile(gpu.mask_kernel)
only_compile(gpu.measure_kernel)

for dtype, layout in itertools.product(DTYPES, LAYOUTS):
    logits = torch.zeros(2, layout.width + layout.margin, dtype=dtype)[:, layout.margin :]
    is_measured = layout is LAYOUTS[-1]  # That kernel is slow to compile.
    gpu.mask_in_interpreter(logits, np.zeros((1, layout.words), np.int32), [1], is_measured)

    assert len(compiled) == 1 + is_measured
    assert all(each.asm["cubin"].startswith(b"\x7fELF") and ".target sm_90" in each.asm["ptx"] for each in compiled)
    assert f"st.global.b{8 * dtype.itemsize}" in compiled[-1].asm["ptx"], "no store of one logit's size"
    compiled.clear()
    print(f"{layout.name}, {dtype}")
