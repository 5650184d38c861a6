"""How large a constraint may be. Past any of these it is refused."""

from strictserve_grammar.base.errors import TextError

SYMBOLS = 200_000
DEPTH = 64
SCHEMAS = 1024
SHORTEST_TEXT = 100_000
TERMINAL_STATES = 20_000


def too_long() -> TextError:
    cause = (
        f"The shortest text that matches the constraint, or a part of it, is longer than {SHORTEST_TEXT:,} characters"
    )
    return TextError(cause, hint="Lower the counts.")
