"""Turns messages into a prompt and an output format."""
