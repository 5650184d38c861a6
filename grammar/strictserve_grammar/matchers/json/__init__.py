"""Narrows an engine's masks for what no grammar can count: repeated keys, repeated items and tokens left."""

from strictserve_grammar.matchers.json.checked import CheckedMatcher
from strictserve_grammar.matchers.json.checks import JsonChecks
from strictserve_grammar.vocab.token_index import TokenIndex

__all__ = ["CheckedMatcher", "JsonChecks", "TokenIndex"]
