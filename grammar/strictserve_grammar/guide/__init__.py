"""Narrows an engine's masks for what no grammar can count: repeated keys, repeated items and tokens left."""

from .guide import Guide
from .guided import GuidedMatcher
from .lexicon import Lexicon

__all__ = ["Guide", "GuidedMatcher", "Lexicon"]
