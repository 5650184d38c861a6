"""Whether values in the forms that people write reach the caller with their meaning."""
