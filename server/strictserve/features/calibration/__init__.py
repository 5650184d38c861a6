"""Makes a calibration from a sample of inputs, and reports what it is worth."""
