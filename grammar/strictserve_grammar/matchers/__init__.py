"""Follows an answer token by token, behind one protocol."""
