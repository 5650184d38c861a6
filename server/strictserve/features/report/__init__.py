"""The report on a schema: whether it is enforced, what it costs, and how to simplify it."""
