"""Models behind another OpenAI-compatible API, whose drafts the local model repairs."""
