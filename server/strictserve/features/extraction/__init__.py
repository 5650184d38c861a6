"""One schema and one set of instructions over many inputs, of any length."""

from strictserve.features.extraction.service import Extraction

__all__ = ["Extraction"]
