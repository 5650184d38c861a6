"""Sets of strings and of numbers: immutable values that intersect, unite, complement and lower to llguidance."""

from .errors import ScalarError
from .lowering import SLICES
from .numbers import NumberSet
from .strings import StringSet

__all__ = ["SLICES", "NumberSet", "ScalarError", "StringSet"]
