"""Finds out what the model meant where a mask overruled it, and puts that in the answer."""
