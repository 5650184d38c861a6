"""What an engine, or a wrapper around one, must offer."""

from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.int32]


class EngineMatcher(Protocol):
    """Follows one document. Nothing is called after an end token has been accepted."""

    def fill(self, out: Mask) -> None:
        """Write the mask: every token whose bytes can come next, and the end tokens if the document may end."""

    def advance(self, token: int) -> bool:
        """Accept a token that the mask allows. Otherwise return False and change nothing."""

    def forced_tokens(self) -> list[int]:
        """The tokens that must come next, without advancing."""

    def copy(self) -> Self:
        """An independent matcher in the same state."""
