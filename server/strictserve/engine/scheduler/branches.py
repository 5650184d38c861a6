"""A request that only weighs a few next tokens. It is masked to them, so that their logprobs are the top ones."""

from typing import Self

import numpy as np
from numpy.typing import NDArray


class BranchMatcher:
    closed_early = False
    finished = False

    def __init__(self, tokens: list[int]) -> None:
        self._tokens = np.array(tokens, np.uint32)

    def fill(self, out: NDArray[np.int32]) -> None:
        out[:] = 0
        np.bitwise_or.at(out.view(np.uint32), self._tokens // 32, np.uint32(1) << self._tokens % 32)

    def advance(self, token: int) -> bool:
        return token in self._tokens

    def forced_tokens(self) -> list[int]:
        return []

    def copy(self) -> Self:
        return self
