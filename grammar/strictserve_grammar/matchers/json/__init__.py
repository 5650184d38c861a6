"""Narrows a parser's masks for what no grammar can count: repeated keys, repeated items and tokens left."""
