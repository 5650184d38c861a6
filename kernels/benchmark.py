"""Checks the mask kernel of this machine, then times it: python kernels/benchmark.py"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec

import numpy as np
import torch
from numpy.typing import NDArray

from kernel_checks import assert_same_bits, check_layouts, check_running_ahead, random_masks
from strictserve_kernels import Masker

Apply = Callable[[torch.Tensor, NDArray[np.int32], list[int]], object]

# Inside a JSON string, SmolLM2's tokenizer has 99.25% of its tokens allowed.
ALLOWED_SHARES = {"closed": 0.001, "half": 0.5, "string": 0.9925}
# Too many for the processor to learn their branches.
DISTINCT_MASKS = 256


def mask_with_torch(logits: torch.Tensor, masks: NDArray[np.int32], rows: list[int]) -> None:
    words = torch.from_numpy(masks).to(logits.device, non_blocking=True)
    shifts = torch.arange(32, dtype=torch.int32, device=logits.device)
    disallowed = ((words[:, :, None] >> shifts) & 1 == 0).flatten(1)[:, : logits.shape[1]]
    indices = torch.tensor(rows).to(logits.device, non_blocking=True)
    logits[indices] = logits[indices].masked_fill(disallowed, -torch.inf)


def choose_rival() -> tuple[str, Apply]:
    if find_spec("xgrammar") is None:
        return "plain torch", mask_with_torch
    import xgrammar

    def mask_with_xgrammar(logits: torch.Tensor, masks: NDArray[np.int32], rows: list[int]) -> None:
        words = torch.from_numpy(masks).to(logits.device, non_blocking=True)
        xgrammar.apply_token_bitmask_inplace(logits, words, indices=rows)

    return "xgrammar", mask_with_xgrammar


def median_microseconds(
    kernels: Sequence[Apply], logits: torch.Tensor, steps: Sequence[NDArray[np.int32]], rounds: int
) -> list[float]:
    """From masks on the host to masked logits. The kernels take turns, so that they share the machine's noise."""
    rows = list(range(len(logits)))
    wait = torch.cuda.synchronize if logits.is_cuda else torch.cpu.synchronize
    samples: list[list[float]] = [[] for _ in kernels]
    for masks in itertools.islice(itertools.cycle(steps), rounds):
        for kernel, times in zip(kernels, samples, strict=True):
            own_masks = masks.copy()  # Or the first kernel would fetch them into the cache for the second.
            wait()
            start = time.perf_counter()
            kernel(logits, own_masks, rows)
            wait()
            times.append((time.perf_counter() - start) * 1e6)
    return [statistics.median(times) for times in samples]


def compare(ours: Apply, rival: Apply, logits: torch.Tensor, pool: NDArray[np.int32]) -> str:
    batch = len(logits)
    new = [pool[np.arange(start, start + batch) % len(pool)] for start in range(0, len(pool), batch)]

    actual, expected = logits.clone(), logits.clone()
    ours(actual, new[0], list(range(batch)))
    rival(expected, new[0], list(range(batch)))
    assert_same_bits(actual, expected.cpu(), f"logits of shape {tuple(logits.shape)}")

    rounds = 200 if logits.is_cuda else max(5, 200 // batch)
    our_time, rival_time = median_microseconds((ours, rival), logits, new, rounds)
    return f"{our_time:.0f} ({rival_time / our_time:.2f}x)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vocabularies", type=int, nargs="+", default=[49152, 128256, 256000])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 4, 16, 64, 256])
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], default="float32")
    arguments = parser.parse_args()

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    print("Device:", torch.cuda.get_device_name() if device.type == "cuda" else "CPU (no GPU found)")
    print(f"{len(list(check_layouts(device)))} cases match the reference bit for bit.")
    if device.type == "cuda":
        check_running_ahead(device)
        print("Steps queued behind a busy GPU keep their own masks, and the host does not wait.")

    rival_name, rival = choose_rival()
    masker = Masker(device)
    rng = np.random.default_rng(0)
    print(f"\nMicroseconds a call in {arguments.dtype}, and speed as a multiple of {rival_name}'s:\n")
    print("| Vocabulary | Batch |", " | ".join(ALLOWED_SHARES), "|")
    print("|---" * (2 + len(ALLOWED_SHARES)) + "|")
    for vocabulary in arguments.vocabularies:
        words = -(-vocabulary // 32)
        pools = [random_masks(rng, words, [share] * DISTINCT_MASKS) for share in ALLOWED_SHARES.values()]
        for batch in arguments.batches:
            logits = torch.randn(batch, vocabulary, dtype=getattr(torch, arguments.dtype), device=device)
            cells = [compare(masker.apply, rival, logits.clone(), pool) for pool in pools]
            print(f"| {vocabulary} | {batch} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
