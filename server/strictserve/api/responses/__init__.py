"""OpenAI's Responses API, on top of the same orders as chat completions."""
