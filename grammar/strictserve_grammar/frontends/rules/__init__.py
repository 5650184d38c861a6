"""Reads every constraint other than a lone JSON Schema into one form: context-free rules over regular terminals."""
