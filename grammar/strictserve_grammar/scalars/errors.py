"""The one error of this package."""


class ScalarError(ValueError):
    """A pattern or a bound that is invalid, or that cannot be enforced. The message names the cause."""
