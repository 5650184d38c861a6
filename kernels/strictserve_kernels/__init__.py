"""Token masks applied to logits, on a GPU or a CPU."""

from strictserve_kernels.masker import Masker

__all__ = ["Masker"]
