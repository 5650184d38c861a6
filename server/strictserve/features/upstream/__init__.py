"""Models behind another OpenAI-compatible API, whose answers the local model repairs."""
