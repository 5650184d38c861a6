"""Text as editors and shells save it."""

import json


def decode(data: bytes, errors: str = "strict") -> str:
    """Takes UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and any line ends."""
    text = data.decode(json.detect_encoding(data), errors)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
