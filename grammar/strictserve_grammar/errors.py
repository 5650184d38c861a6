"""The two ways in which this package says no."""


class ConstraintError(ValueError):
    """A constraint is invalid, cannot be satisfied or cannot be enforced.

    `pointer` is a JSON pointer into the schema ("" for its root), and `keyword` the keyword at fault, if one is.
    """

    def __init__(self, cause: str, pointer: str = "", keyword: str | None = None, way_out: str = "") -> None:
        super().__init__(cause, pointer, keyword, way_out)
        self.cause = cause
        self.pointer = pointer
        self.keyword = keyword
        self.way_out = way_out

    def __str__(self) -> str:
        place = f"at {self.pointer}" if self.pointer else "at the root of the schema"
        return f"{self.cause} ({place}). {self.way_out}".rstrip()


class TokenizerError(ValueError):
    """A tokenizer cannot be masked correctly."""
