"""Scores closed values in parallel, over one computation of the prompt."""
