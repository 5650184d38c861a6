"""Reads a constraint's text into an intermediate form."""
