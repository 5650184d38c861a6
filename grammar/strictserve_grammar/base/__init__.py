"""Errors, deadlines, bitmasks and caches."""
