"""Right answers on public gold data, beside stock vLLM."""
