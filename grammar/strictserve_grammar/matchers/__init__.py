"""Follows an answer token by token.

`matcher` is the one matcher. It keeps the history for rollback, asks `graph` for what other answers have already worked
out, and asks `budget` to narrow the masks near a token limit. All that depends on the kind of constraint is behind the
protocol in `parser`, which `json`, `spelling` and `earley` implement.
"""
