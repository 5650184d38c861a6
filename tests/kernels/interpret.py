"""Checks the Triton kernel in its interpreter, and prints a line for each case."""

import torch

from kernel_checks import check_layouts
from strictserve_kernels.gpu import mask_kernel

launches = []
mask_kernel.add_pre_run_hook(lambda *arguments, **options: launches.append(arguments))

for count, case in enumerate(check_layouts(torch.device("cpu")), start=1):
    assert len(launches) == 2 * count, "the NumPy kernel ran instead"
    print(case)
