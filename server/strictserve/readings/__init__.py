"""Reads amounts, dates, times and durations as people write them. It knows no model and no schema."""
