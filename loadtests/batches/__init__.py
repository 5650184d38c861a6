"""Benchmarks and fault tests of the Batch API."""
