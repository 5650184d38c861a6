"""Lets a model write a document in any layout of `json.dumps`, and with escapes.

The grammar and the checks know only the fixed spelling. This layer turns each token's text into it (`text`), and turns
their masks and plans back (`document`). So the grammar and the checks alone decide what is valid.
"""
