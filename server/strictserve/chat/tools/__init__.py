"""Tool calls: what a request offers, how a model writes a call, and how it is read back."""
