"""How large a constraint may be. Past any of these it is refused."""

SYMBOLS = 200_000
DEPTH = 64
SCHEMAS = 1024
SHORTEST_TEXT = 100_000
TERMINAL_STATES = 20_000
