"""OpenAI's Responses API, on top of the same requests as chat completions."""
