"""Alembic's scripts, which `Database` runs when it first connects."""
