"""The masking kernels see logits as integers: no NaN's bits can change, and NumPy needs no bfloat16."""

import torch

INTEGER_TYPE_AND_MINUS_INFINITY = {
    torch.float32: (torch.int32, 0xFF800000 - (1 << 32)),
    torch.float16: (torch.int16, 0xFC00 - (1 << 16)),
    torch.bfloat16: (torch.int16, 0xFF80 - (1 << 16)),
}
