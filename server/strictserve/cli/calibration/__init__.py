"""A stored calibration, as `strictserve extract` uses it."""
