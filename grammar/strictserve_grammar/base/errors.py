"""The two ways in which this package says no."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class ConstraintError(ValueError):
    """A constraint is invalid, cannot be satisfied or cannot be enforced.

    `pointer` is a JSON pointer into the constraint ("" for its root), and `keyword` the keyword at fault, if one is.
    `line` and `column` count from 1, and are set if the error is at one place in a regex, a grammar or a template.
    """

    line: int | None = None
    column: int | None = None

    def __init__(self, cause: str, pointer: str = "", keyword: str | None = None, hint: str = "") -> None:
        super().__init__(cause, pointer, keyword, hint)
        self.cause = cause
        self.pointer = pointer
        self.keyword = keyword
        self.hint = hint

    def __str__(self) -> str:
        place = f"at {self.pointer}" if self.pointer else "at the root of the schema"
        return f"{self.cause} ({place}). {self.hint}".rstrip()


class TextError(ConstraintError):
    """An error in a constraint that is no schema."""

    @classmethod
    def at(cls, text: str, position: int | None, cause: str, hint: str = "") -> Self:
        error = cls(cause, hint=hint)
        if position is not None:
            error.line, error.column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
        return error

    def __str__(self) -> str:
        places = [self.pointer] * bool(self.pointer) + [f"line {self.line}, column {self.column}"] * bool(self.line)
        place = f" (at {', '.join(places)})" if places else ""
        return f"{self.cause}{place}. {self.hint}".rstrip()


class SourceError(TextError):
    """A value must be a part of a source, and none fits it."""


@contextmanager
def inside(pointer: str) -> Iterator[None]:
    """For reading a part of a constraint: an error's pointer then starts at the whole."""
    try:
        yield
    except ConstraintError as error:
        error.pointer = pointer + error.pointer
        raise


def escape_pointer(name: str) -> str:
    return name.replace("~", "~0").replace("/", "~1")


class TokenizerError(ValueError):
    """A tokenizer cannot be masked correctly."""


def below(pointer: str, step: str | int) -> str:
    return f"{pointer}/{escape_pointer(str(step))}"
