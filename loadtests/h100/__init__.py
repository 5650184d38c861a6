"""The real schedulers under vLLM's real step loop, with a scripted model and a modelled H100."""
