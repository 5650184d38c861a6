"""Measures the schema compiler beside plain xgrammar and plain llguidance. Run `python -m loadtests.conformance`."""
