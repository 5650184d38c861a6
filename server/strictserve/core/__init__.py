"""Types, errors, settings, admission, metrics and logs that every layer shares."""
