"""A coverage-guided fuzzer for the parsers that we wrote."""
