"""Guesses how an answer goes on. It knows nothing of vLLM, and a wrong guess only costs time."""
