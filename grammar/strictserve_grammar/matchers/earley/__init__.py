"""Follows rules byte by byte, as one deterministic automaton that is built as far as it is used.

There is no lexer to commit early, so the masks are exact. Every state knows a way to finish, which a budget needs.

1. `network` links the rules, drops what cannot finish, and finds each rule's cheapest text.
2. `states` is an Earley parser whose states repeat wherever it loops; `lexemes` steps its terminals.
3. `mask_builder` runs the whole vocabulary through those states at once.
4. `documents` follows an embedded JSON document with the schema's own parser and checks.
5. `position` is the parser that the matcher sees: a state of the automaton, and the documents that are open.
"""
