"""Errors, deadlines and bitmasks."""
