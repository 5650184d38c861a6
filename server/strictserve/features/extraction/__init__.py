"""One schema and one set of instructions over many inputs, of any length."""

from strictserve.features.extraction.service import Example, Extraction

__all__ = ["Example", "Extraction"]
