"""Overload, faults, a soak and a rolling restart, on loopback: `python -m loadtests.operation`."""
