"""The server's one policy for slow masks: the time that a request's masks may take, all of its choices together.

A request that holds the engine's loop up for too long waits alone, and one that goes past a limit is refused.
`VllmGrammar` measures the time, and `SlowMasks` does the waiting.
"""

import time
from collections import defaultdict

# All of these are processor time, so that a busy machine does not fail honest requests.
FREE_SECONDS = 0.001
"""The first part of each call to a matcher, which is not counted."""
TOKEN_SECONDS = 1.0
REQUEST_SECONDS = 30.0
HOLD_UP_SECONDS = 0.1
"""For how long at a stretch a request may hold the engine's loop up."""
GUESSING_SECONDS = 0.5
"""The time for trying out a request's drafts, which grows a little with each token of its answer."""
_GUESSING_SECONDS_A_TOKEN = 0.01
_HOLD_UP_SHARE = 0.1
_LONGEST_DEBT_SECONDS = 10.0


class MaskBudget:
    def __init__(self) -> None:
        self.exceeded_because: str | None = None
        self.is_untouched = True
        """Nearly all requests never need more than the free time, and nothing has to be checked for them."""
        self._by_token: defaultdict[int, float] = defaultdict(float)
        self._total = self._guessing = 0.0
        self._repaid_at = 0.0  # When the loop will have made up for all that it was held up

    def refuse(self, cause: str) -> None:
        self.exceeded_because, self.is_untouched = cause, False

    def spend(self, seconds: float, token_number: int) -> None:
        self.is_untouched = False
        self._by_token[token_number] += seconds
        self._total += seconds
        if self._by_token[token_number] > TOKEN_SECONDS:
            self.exceeded_because = f"one token's masks, for all choices, took more than {TOKEN_SECONDS:g} s"
        elif self._total > REQUEST_SECONDS:
            self.exceeded_because = f"its masks took more than {REQUEST_SECONDS:g} s in all"

    def left(self, token_number: int) -> float:
        """How much longer the work on this token may take."""
        return min(TOKEN_SECONDS - self._by_token.get(token_number, 0), REQUEST_SECONDS - self._total)

    def spend_on_guess(self, seconds: float) -> None:
        """Drafts are the server's own idea, so their time can end the drafting but never the request."""
        self.is_untouched = False
        self._guessing += seconds

    def guessing_left(self, token_number: int) -> float:
        return GUESSING_SECONDS + _GUESSING_SECONDS_A_TOKEN * token_number - self._guessing

    def hold_up(self, seconds: float) -> None:
        """For time that was spent in the engine's loop."""
        now, self.is_untouched = time.monotonic(), False
        owed = max(self._repaid_at - now, 0) + seconds / _HOLD_UP_SHARE
        self._repaid_at = now + min(owed, _LONGEST_DEBT_SECONDS)

    def hold_up_left(self, now: float) -> float:
        return HOLD_UP_SECONDS - (self._repaid_at - now) * _HOLD_UP_SHARE if now < self._repaid_at else HOLD_UP_SECONDS
