"""Tests of the benchmarks themselves. They are here because nothing in tests/ may import loadtests."""
