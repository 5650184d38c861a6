"""A user's sheet of labelled rows, as `extract`, `calibrate` and `evaluate` read it, and the reports made from it."""
