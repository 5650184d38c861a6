"""One migration a file. A migration that has been released never changes."""
