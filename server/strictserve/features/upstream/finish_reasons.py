"""Reads the many words with which OpenAI-compatible APIs say why an answer ended."""

from strictserve.core.generation import FinishReason
from strictserve.features.upstream import errors

_WHOLE = {
    "stop",
    "tool_calls",
    "function_call",
    "end_turn",
    "stop_sequence",
    "tool_use",
    "eos",
    "eos_token",
    "complete",
}
_FILTERED = {
    *("content_filter", "content_filtered", "refusal", "sensitive", "guardrail_intervened"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii"),
}
_FAILED = {
    *("error", "abort", "network_error", "insufficient_system_resource"),
    *("function_call_filter", "malformed_function_call"),
}


def read_finish_reason(stated: str) -> FinishReason:
    """Raises UpstreamError if the upstream says that it failed."""
    # Gemini adds its own reason after a colon, as in "content_filter: RECITATION".
    word = stated.partition(":")[0].strip().lower()
    if word in _FAILED:
        raise errors.broken(f"its finish_reason is {word}")
    if word in _FILTERED:
        return "content_filter"
    # Only a word that is known to mean a whole answer counts as one. Any other answer may lack its end.
    return "stop" if word in _WHOLE else "length"
