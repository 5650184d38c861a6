"""The one error of this package."""


class ScalarError(ValueError):
    """A pattern or a bound that is invalid, or that cannot be enforced. The message names the cause."""

    def __init__(self, cause: str, position: int | None = None) -> None:
        super().__init__(cause, position)
        self.cause, self.position = cause, position

    def __str__(self) -> str:
        return self.cause if self.position is None else f"{self.cause} (at character {self.position + 1})"
