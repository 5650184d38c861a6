"""The two native grammar engines, and the grammars that we write for them."""
