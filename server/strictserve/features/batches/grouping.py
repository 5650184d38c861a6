"""Orders a batch's requests so that neighbours share a grammar and the start of their prompt."""

import json
import zlib
from typing import Any

_CONVERSATIONS = ("messages", "input", "prompt")
# These often differ from line to line, and change neither the grammar nor the prompt.
_LABELS = ("user", "metadata", "prediction", "safety_identifier", "prompt_cache_key", "stop", "logit_bias")
_PREFIX_LENGTHS = [2**power for power in range(6, 19)]


def sort_key(body: dict[str, Any]) -> bytes:
    """Checksums of the constraint and of ever longer prefixes of the conversation. A collision only costs speed.

    The constraint and the tools come first, because they are also at the start of the prompt.
    """
    setting = {
        name: value
        for name, value in body.items()
        if isinstance(value, str | list | dict) and name not in _CONVERSATIONS + _LABELS
    }
    conversation = json.dumps([body.get(name) for name in _CONVERSATIONS]).encode()
    prefixes = [conversation[:length] for length in _PREFIX_LENGTHS if length <= len(conversation)]
    return b"".join(zlib.crc32(part).to_bytes(4) for part in (json.dumps(setting, sort_keys=True).encode(), *prefixes))
