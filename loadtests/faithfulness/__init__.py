"""Whether a constraint changes what the model would have written, beside stock vLLM."""
