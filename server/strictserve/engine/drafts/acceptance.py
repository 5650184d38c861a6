"""How often each rule for guessing has been right."""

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
