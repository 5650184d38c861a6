"""What the model takes a pass of Llama-3.1-8B in bfloat16 to cost on an H100. None of it was measured on a GPU.

Times are in milliseconds, with memory at 85% of its 3.35 TB/s and arithmetic at 65% of its 989 TFLOP/s.
"""

WEIGHTS = 5.6
"""Reading 16 GB of weights. A pass takes the longer of this and its arithmetic."""
TOKEN = 0.023
"""The 15 GFLOP of one token."""
CONTEXT_TOKEN = 4.6e-5
"""Reading 128 KiB of KV cache, once a pass for each token of each request's context."""
SAMPLING = 0.2
"""The device's time to sample."""
MEASURING, MEASURED_ROW = 0.04, 1.8e-4
"""Finding where the masks overrule the model: one kernel's latency, and reading a row's 128,256 logits."""

# The rest are the host's times.
PREPARING = 0.5
"""From the call for a pass until the device can start on it."""
FULL_GRAPH, PIECEWISE = 0.6, 3.5
"""Launching a pass. One that is too large for any graph is taken to cost what a piecewise one does."""
LAUNCHING_SAMPLER = 0.3
EMPTY_STEP = 0.1
IDLE_SLEEP = 1.06
"""vLLM's sleep after a step that scheduled nothing."""
HOST = 0.5
"""The schedulers' own time is measured here, and scaled by this for a server's faster core."""


def pass_milliseconds(tokens: int, context_tokens: int) -> float:
    """The device's time, where `context_tokens` is the sum over the pass's requests."""
    return max(WEIGHTS, TOKEN * tokens) + CONTEXT_TOKEN * context_tokens
