"""The protocol between the matcher and each kind of constraint."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from strictserve_grammar.base.bitmasks import Mask, Tokens

Plan = TypeVar("Plan")
"""A short, valid way to finish the answer, in whatever form the parser likes."""


class Branch(NamedTuple, Generic[Plan]):
    """Tokens after any of which the plan finishes the answer."""

    tokens: Tokens
    plan: Plan


class Parser(ABC, Generic[Plan]):
    """One place in an answer. It knows nothing of budgets or history, and is never given an end token.

    A parser stays at its place: `advance` gives another one. So a parser is its own checkpoint. The two may share a
    native parser, which does move, and then the earlier one must `restore` it before it is used again.
    """

    __slots__ = ()

    needs_plans = False
    """Whether a token can use up what a later value needs. Then each token needs a plan, even with no budget."""
    max_saving: ClassVar[int] = 1
    """A plan may take fewer tokens than its cost says, by up to this factor."""
    bounded_work: ClassVar[type[AbstractContextManager[None]] | None] = None
    """For a parser whose work has no bound of its own: a context that sets a deadline for each call by the matcher."""
    is_native: ClassVar[bool] = False
    """Whether it is so quick that the matcher should keep nothing for it. Then it gets neither a budget nor a graph."""

    # Masks and tokens

    @abstractmethod
    def mask(self) -> Mask:
        """Every token that may come next, with the end tokens if the answer may end. The caller must not change it."""

    @abstractmethod
    def advance(self, token: int, is_allowed: bool = False) -> Self | None:
        """The place after the token. None, and no change, if the mask forbids it.

        `is_allowed` says that a mask or a plan vouches for the token, so that the parser may skip its own checks.
        """

    @abstractmethod
    def can_end(self) -> bool: ...

    def forced_tokens(self) -> list[int]:
        """As `Matcher.forced_tokens` gives them where there is no budget."""
        return []

    def likely_bytes(self) -> bytes:
        return b""

    @property
    def json_state(self) -> Any:
        """The JSON reader's `State`, if the place is inside one JSON document and can be read in no other way."""
        return None

    # Planning an ending

    def needed_tokens(self, ahead: bytes = b"") -> float:
        """The most tokens that finishing can take after any one token, here and all along the forced text `ahead`."""
        return math.inf

    def plan(self) -> Plan | None:
        """A way to finish from here."""
        return None

    def branches(self) -> Iterable[Branch[Plan]]:
        """Every token that leaves a way to finish, with a plan for what follows it."""
        raise NotImplementedError

    def cost(self, plan: Plan) -> float:
        """The most tokens that the plan takes. It is quicker to find than the tokens themselves."""
        raise NotImplementedError

    def tokenize(self, plan: Plan) -> tuple[int, ...]:
        raise NotImplementedError

    def all_start(self, mask: Mask, written: Sequence[int]) -> bool:
        """Whether each token of the mask starts what the written tokens say, so that forbidding them steers nothing."""
        raise NotImplementedError

    def is_forced(self, token: int) -> bool:
        """True only if the token's text is sure to come next. A parser whose branches are costly saves them so."""
        return False

    # Sharing work between answers

    def state_key(self) -> Hashable | None:
        """Two places of one grammar with equal keys behave alike from here on. None if the place has no key."""
        return None

    def token_classes(self) -> Sequence[int] | None:
        """A number for each token. Those that share one, other than 0, lead to the same key, or are all refused."""
        return None

    # Checkpoints

    def restore(self) -> None:
        """Takes the native parsers back to this place."""

    def copy(self) -> Self:
        """The same place with native parsers of its own, which another thread may use."""
        return self
