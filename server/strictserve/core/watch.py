"""Where a jump must pause, so that the model's logits can show that it meant another value.

The engine sees what the model wanted only where it samples. A jump over the edge of a value would hide it: a model that
has written `07:30` and wants ` PM` would be given the closing quote without being asked.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

MIN_SHARE = 0.5
"""The engine reports a token if the mask forbade the likeliest one, and removed at least this much probability."""

_KEY = re.compile(rb"""(?:"([^"]*)"|([\w.$@+-]+)'?):""")
_FOLLOWS_VALUE = (b",", b"}", b"]", b")")


@dataclass(frozen=True)
class Watch:
    """Asks the engine to report where the mask overrules the model. Its fields are plain, so that it can be sent."""

    keys: Sequence[str] = ()
    """No start of these keys' values is forced, not even a space or a quote: the model may want null, or `.75`."""
    commas: bool = False
    """Whether to ask the model after a digit and a comma, where it may want more digits."""

    def before_pause(self, recent: bytes, pieces: Sequence[bytes]) -> int:
        """How many of the forced tokens may be appended. `recent` ends the answer so far, and `pieces` spell them."""
        forced, last = b"".join(pieces), recent[-1:]
        if last.isdigit():
            return 0  # The model may want more digits, another separator, a unit or "PM".
        if last in (b'"', b"'") and forced.startswith(_FOLLOWS_VALUE):
            return 0  # The model may have meant the quote as a part of the string.
        if self.commas and last == b"," and recent[-2:-1].isdigit():
            return 0
        if self._keys:
            for key in _KEY.finditer(recent + forced):
                if 0 <= (length := key.end() - len(recent)) < len(forced) and (key[1] or key[2]) in self._keys:
                    return bisect_right(list(accumulate(map(len, pieces))), length)
        return len(pieces)

    @cached_property
    def _keys(self) -> frozenset[bytes]:
        return frozenset(key.encode(errors="replace") for key in self.keys)
