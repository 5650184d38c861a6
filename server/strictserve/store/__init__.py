"""The database, and the bodies of files: what the server keeps for files, batches and responses."""
