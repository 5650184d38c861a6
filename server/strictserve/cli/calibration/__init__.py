"""The client side of `strictserve calibrate`: labels from a file, and the report as a page."""
