"""Sets of strings and of numbers: immutable values that intersect, unite, complement and lower to llguidance."""

from strictserve_grammar.ir.scalars.errors import ScalarError
from strictserve_grammar.ir.scalars.lowering import SLICES
from strictserve_grammar.ir.scalars.numbers import NumberSet
from strictserve_grammar.ir.scalars.strings import StringSet

__all__ = ["SLICES", "NumberSet", "ScalarError", "StringSet"]
