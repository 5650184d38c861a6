"""The intermediate forms that the front ends write and the matchers read."""
