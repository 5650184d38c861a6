"""Our hooks in vLLM's engine core."""
