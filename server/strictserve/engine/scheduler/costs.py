"""What a pass costs on this device, fitted to the times that the worker reports."""

from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np

# The numbers of tokens that are tried as the point where a pass stops waiting for memory.
_FREE_TOKENS = (0, 8, 16, 32, 48, 64, 96, 128, 160, 192, 224, 256, 320, 384, 512, 768)
_PASSES_A_SHAPE = 7
_MOST_PASSES_BETWEEN_FITS = 128


@dataclass(frozen=True)
class PassCost:
    """A pass takes the longer of reading the weights and its arithmetic, and then reads each request's KV cache.

    All times are in seconds.
    """

    fixed: float = 0.0
    per_token: float = 0.0
    per_request: float = 0.0
    """Mostly its row of logits, and sampling from it."""
    per_context_token: float = 0.0
    free_tokens: int = 0
    """A pass with fewer tokens takes as long as one with this many, because it waits for the weights."""

    def seconds(self, tokens: float, requests: float, context: float) -> float:
        """`context` is the sum of the lengths of the pass's requests."""
        arithmetic = self.per_token * max(tokens, self.free_tokens)
        return self.fixed + arithmetic + self.per_request * requests + self.per_context_token * context


class Costs:
    """Keeps the latest passes of each shape, so that a long spell of one load does not erase what others showed."""

    def __init__(self) -> None:
        self.fitted = PassCost()
        self._is_pinned = False
        self._passes: defaultdict[tuple[int, ...], deque[tuple[int, int, int, float]]]
        self._passes = defaultdict(lambda: deque(maxlen=_PASSES_A_SHAPE))
        self._count = self._next_fit = 0

    def pin(self, cost: PassCost) -> None:
        """Stops measuring, for a run whose passes must not depend on the machine."""
        self.fitted, self._is_pinned = cost, True

    def record(self, tokens: int, requests: int, context: int, seconds: float) -> None:
        if self._is_pinned or seconds <= 0:
            return
        shape = (tokens.bit_length(), requests.bit_length() // 2, context.bit_length() // 2)
        self._passes[shape].append((tokens, requests, context, seconds))
        self._count += 1
        if self._count >= self._next_fit:
            self._next_fit = self._count + min(self._count // 8, _MOST_PASSES_BETWEEN_FITS)
            self.fitted = self._fit()

    def _fit(self) -> PassCost:
        from scipy.optimize import nnls  # The front end uses `PassCost` too, and need not hold SciPy for it.

        # Each shape counts by a quick one of its passes. A stall or a busy neighbour can only make a pass slower.
        typical = [sorted(passes, key=lambda each: each[3])[len(passes) // 3] for passes in self._passes.values()]
        tokens, requests, context, seconds = np.array(typical).T
        # Dividing by the time makes the errors relative, and keeps a stalled pass from outweighing the others.
        weights = np.sqrt([len(passes) for passes in self._passes.values()])
        terms = np.stack([np.ones_like(tokens), tokens, requests, context], axis=1) * (weights / seconds)[:, None]
        fits = []
        for free_tokens in (each for each in _FREE_TOKENS if each < tokens.max()):
            terms[:, 1] = np.maximum(tokens, free_tokens) * weights / seconds
            scale = np.linalg.norm(terms, axis=0).clip(min=1)
            factors, error = nnls(terms / scale, weights, maxiter=100)
            fixed, per_token, per_request, per_context_token = (factors / scale).tolist()
            fits.append((round(error, 6), PassCost(fixed, per_token, per_request, per_context_token, free_tokens)))
        return min(fits, key=lambda fit: fit[0])[1]
