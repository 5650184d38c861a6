"""Answers made of parts: thinking, then text, then calls."""
