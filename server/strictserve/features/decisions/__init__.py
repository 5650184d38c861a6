"""OpenAI's Decisions API, on the field scorer."""
