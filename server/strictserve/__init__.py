"""An OpenAI-compatible server for structured output."""
