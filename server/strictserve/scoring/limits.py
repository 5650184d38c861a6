"""How much one request may ask to have scored."""

MOST_FIELDS = 400
MOST_CANDIDATES = 2000
"""In one field."""
MOST_TOTAL_CANDIDATES = 20_000
MOST_RANGE = 101
"""The most numbers that a range may hold and still be scored. A wider one is generated."""
MOST_CHARACTERS = 1 << 20
"""Of all the candidates, each with its field's name. They must all be tokenized."""
MOST_INPUTS = 1000
"""In one extraction."""
