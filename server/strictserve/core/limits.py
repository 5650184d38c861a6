"""How much one request may ask for."""

MAX_CHOICES = 128

MAX_FIELDS = 400
"""To be scored."""
MAX_CANDIDATES = 2000
"""In one field."""
MAX_TOTAL_CANDIDATES = 20_000
MAX_RANGE = 101
"""The most numbers that a range may hold and still be scored. A wider one is generated."""
MAX_CHARACTERS = 1 << 20
"""Of all the candidates, each with its field's name. They must all be tokenized."""
MAX_INPUTS = 1000
"""In one extraction."""
MAX_IMAGES = 64
"""In one request."""
MAX_IMAGE_BYTES = 40 << 20
MAX_IMAGE_PIXELS = 210_000_000
"""Above a phone's 200 megapixels, and an A4 page at 1,200 dpi."""
