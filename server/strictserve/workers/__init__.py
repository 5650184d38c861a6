"""Worker processes for the work whose cost a caller's schema decides: compiling it and validating against it."""
