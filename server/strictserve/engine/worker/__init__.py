"""Our hooks in vLLM's workers."""
