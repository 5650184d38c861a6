"""Runs the batches of the store: validates their files, answers their requests, and writes their results."""
