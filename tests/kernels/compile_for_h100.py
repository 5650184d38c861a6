"""Compiles the Triton kernel for sm_90 as a launch would, with no GPU, and prints a line for each case."""

import itertools
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from kernel_checks import DTYPES, LAYOUTS
from strictserve_kernels import gpu
from strictserve_kernels.masker import INTEGER_TYPE_AND_MINUS_INFINITY

triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
)

# A warm-up specialises and compiles for the launch's own arguments, and stops short of the GPU.
compiled = []
run = gpu.mask_kernel.run
gpu.mask_kernel.run = lambda *arguments, **options: compiled.append(run(*arguments, **options | {"warmup": True}))

for dtype, layout in itertools.product(DTYPES, LAYOUTS):
    integer_type, minus_infinity = INTEGER_TYPE_AND_MINUS_INFINITY[dtype]
    logits = torch.zeros(2, layout.width + layout.margin, dtype=integer_type)[:, layout.margin :]
    gpu.mask_in_interpreter(logits, np.zeros((1, layout.words), np.int32), [1], minus_infinity)

    code = compiled.pop().asm
    assert code["cubin"].startswith(b"\x7fELF")
    assert ".target sm_90" in code["ptx"]
    assert f"st.global.b{8 * dtype.itemsize}" in code["ptx"], "no store of one logit's size"
    print(f"{layout.name}, {dtype}")
