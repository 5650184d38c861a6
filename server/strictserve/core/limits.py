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
DEFAULT_RISK = 0.1
"""The chance that a calibration misses its precision."""
MAX_CALIBRATION_SCORES = 500_000
"""Inputs times candidates."""
MAX_IMAGES = 64
"""In one request."""
MAX_IMAGE_BYTES = 40 << 20
MAX_IMAGE_PIXELS = 210_000_000
"""Above a phone's 200 megapixels, and an A4 page at 1,200 dpi."""

MAX_JSON_CONTAINERS = 200_000
MAX_JSON_KEYS = 400_000
MAX_JSON_VALUES = 1_500_000
"""In a body. It leaves room for a prompt of a million token ids."""
MAX_MESSAGES = 10_000
MAX_PARTS = 2000
"""Content parts, or calls, in one message."""
MAX_OBJECTS = 40_000
"""Messages, parts, calls and options in one request."""
MAX_TOOLS = 1024
MAX_STOPS = 256
MAX_STOP_CHARACTERS = 256
MAX_NAME_CHARACTERS = 1024
MAX_UNKNOWN_FIELDS = 256
MAX_PROMPT_LOGPROBS = 1 << 19
"""That `echo` may ask for: for each choice, its prompt's tokens and their alternatives."""

MAX_PREDICTION_CHARACTERS = 1 << 18
MAX_EXAMPLES = 256
"""That one input is shown."""
MAX_EXAMPLES_TO_CHOOSE_FROM = 10_000
MAX_PARTS_OF_INPUT = 1000
"""Into which `split` cuts one input."""
