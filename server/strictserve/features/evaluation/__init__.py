"""Scores answers against labels, with no model."""
