"""How often each rule for guessing has been right, and what a draft is worth."""

from dataclasses import dataclass
from typing import NamedTuple

# An estimate starts from the wider one, as if that were so many observations.
_PRIOR_WEIGHT = 2
# Older observations fade, so that an estimate follows a change in the text.
_DECAY = 0.94
_MAX_COUNTS = 4096


class Rule(NamedTuple):
    """One way to guess, with the chance that it is right before anything is known."""

    name: str
    prior: float


class Acceptance:
    """Counts of hits for each rule, and for each rule in each field."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, bytes | None], tuple[float, float]] = {}

    def chance(self, rule: Rule, field: bytes | None, prior: float) -> float:
        hits, trials = self._counts.get((rule.name, field), (0, 0))
        return (hits + prior * _PRIOR_WEIGHT) / (trials + _PRIOR_WEIGHT)

    def record(self, rule: Rule, field: bytes | None, hit: bool) -> None:
        hits, trials = self._counts.get((rule.name, field), (0, 0))
        if trials or len(self._counts) < _MAX_COUNTS:
            self._counts[rule.name, field] = (hits * _DECAY + hit, trials * _DECAY + 1)


@dataclass(frozen=True)
class PassCost:
    """A pass takes a fixed time, mostly to read the weights, and more for each token. Times are in such tokens."""

    fixed: float
    per_request: float
    """Reading its KV cache, sampling, and sending its tokens on."""
    max_requests: int = 64
    """Past this many, a request's share of the fixed time is less than the time that it takes to guess."""

    def share(self, requests: int) -> float:
        """What one request gains by needing one pass less."""
        return self.fixed / requests + self.per_request if 0 < requests <= self.max_requests else 0


# The CPU's is fitted to the times of passes. The GPU's is an estimate, from an H100's arithmetic and memory speeds.
CPU_PASS = PassCost(fixed=18, per_request=1)
GPU_PASS = PassCost(fixed=128, per_request=1)
