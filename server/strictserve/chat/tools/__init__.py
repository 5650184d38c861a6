"""Tool calls: what a request offers, how a model spells a call, and how it is read back."""
