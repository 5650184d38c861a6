"""Anthropic's Messages API, on top of the same requests as chat completions."""
