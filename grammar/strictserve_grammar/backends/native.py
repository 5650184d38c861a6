"""What llguidance and xgrammar have in common."""

from typing import Protocol, Self

from strictserve_grammar.base.bitmasks import Mask


class NativeParser(Protocol):
    """An engine's own matcher, which moves with each token. It is given only tokens that have text."""

    length: int
    """How many tokens it has taken."""

    def mask(self) -> Mask: ...

    def advance(self, token: int, is_allowed: bool = False) -> bool:
        """`is_allowed` promises that the mask allows the token, which saves the engine a trial."""

    def advance_over(self, tokens: list[int]) -> bool:
        """Takes all of the tokens, or none."""

    def allows(self, tokens: list[int]) -> bool: ...
    def forced_bytes(self) -> bytes: ...
    def can_end(self) -> bool: ...
    def must_end(self) -> bool: ...
    def rollback(self, count: int) -> None: ...
    def copy(self) -> Self: ...
