"""What the compiler must ask of the model and the engine while it reads a schema."""

from collections.abc import Callable
from typing import NamedTuple

from strictserve_grammar.ir.scalars import StringSet


class Abilities(NamedTuple):
    can_write: Callable[[str], bool]
    can_follow: Callable[[StringSet], bool]
