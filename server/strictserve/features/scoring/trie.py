"""Turns candidates' token paths into the places where they part, and those places' weights into probabilities."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Fork:
    prefix: Tokens
    ways: dict[int, list[int]]
    """For each token that can come next, the candidates that go on with it."""


class Trie:
    def __init__(self, paths: Sequence[Sequence[int]], end_token: int) -> None:
        # With the end token, no path is the start of another.
        self._paths = [(*path, end_token) for path in paths]
        self.forks = list(self._forks())

    def logprobs(self, weights: Sequence[Sequence[float]]) -> list[float]:
        """`weights` holds the logits of each fork's ways."""
        # A tokenizer that normalises text can give two candidates one path, which they then share.
        twins = Counter(self._paths)
        totals = [-math.log(twins[path]) for path in self._paths]
        for fork, logits in zip(self.forks, weights, strict=True):
            top = max(logits)
            whole = top + math.log(sum(math.exp(logit - top) for logit in logits))
            for candidates, logit in zip(fork.ways.values(), logits, strict=True):
                for candidate in candidates:
                    totals[candidate] += logit - whole
        return totals

    def _forks(self) -> Iterator[Fork]:
        pending = [(0, list(range(len(self._paths))))]
        while pending:
            depth, candidates = pending.pop()
            ways: defaultdict[int, list[int]] = defaultdict(list)
            for candidate in candidates:
                if depth < len(self._paths[candidate]):
                    ways[self._paths[candidate][depth]].append(candidate)
            if len(ways) > 1:
                yield Fork(self._paths[candidates[0]][:depth], dict(ways))
            pending += [(depth + 1, rest) for rest in ways.values() if len(rest) > 1]
