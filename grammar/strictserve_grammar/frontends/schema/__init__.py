"""Compiles JSON Schema to the schema IR, in stages.

1. `parse`, with `references`, checks the schema and turns it into a formula of `terms`.
2. `meaning` removes the combinators and negations of a term, leaving `alternatives` for each type.
3. `normalise` builds a node for each place in a document, with the `shapes` it may take.
4. `prune` removes what no finite document satisfies.
"""
