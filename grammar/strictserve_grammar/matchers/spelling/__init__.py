"""Lets a model write a document in any layout of `json.dumps`, and with escapes.

The grammar and the checks know one spelling, the fixed one. This layer turns each token's text into it (`text`), and
their masks and plans back into the model's (`document`). So validity rests on them alone.
"""
