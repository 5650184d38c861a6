"""The time that one request's masks may take, all of its choices together."""

import time
from collections import defaultdict

# All of these are processor time, so that a busy machine does not fail honest requests.
FREE_SECONDS = 0.001
"""Of each call to a matcher. Only the rest is counted."""
TOKEN_SECONDS = 1.0
REQUEST_SECONDS = 30.0
HOLD_UP_SECONDS = 0.1
"""For how long at a stretch a request may hold the engine's loop up."""
_HOLD_UP_SHARE = 0.1
_LONGEST_DEBT_SECONDS = 10.0


class MaskBudget:
    def __init__(self) -> None:
        self.exceeded_because: str | None = None
        self._by_token: defaultdict[int, float] = defaultdict(float)
        self._total = 0.0
        self._repaid_at = 0.0  # When the loop will have made up for all that it was held up

    def spend(self, seconds: float, token_number: int) -> None:
        self._by_token[token_number] += seconds
        self._total += seconds
        if self._by_token[token_number] > TOKEN_SECONDS:
            self.exceeded_because = f"one token's masks, for all choices, took more than {TOKEN_SECONDS:g} s"
        elif self._total > REQUEST_SECONDS:
            self.exceeded_because = f"its masks took more than {REQUEST_SECONDS:g} s in all"

    def hold_up(self, seconds: float) -> None:
        """For time that was spent in the engine's loop."""
        now = time.monotonic()
        owed = max(self._repaid_at - now, 0) + seconds / _HOLD_UP_SHARE
        self._repaid_at = now + min(owed, _LONGEST_DEBT_SECONDS)

    def hold_up_left(self, now: float) -> float:
        return HOLD_UP_SECONDS - (self._repaid_at - now) * _HOLD_UP_SHARE if now < self._repaid_at else HOLD_UP_SECONDS
