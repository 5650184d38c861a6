"""`strictserve extract --ray`: Ray Data does the reading, scheduling and retries, and each actor runs an engine."""
