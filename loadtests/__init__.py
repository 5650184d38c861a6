"""Benchmarks. Each target is a ratio between things measured side by side in one run."""
