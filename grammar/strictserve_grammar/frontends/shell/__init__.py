"""Shell policies: the commands that may be written, as a grammar. Nothing here runs a command."""

from strictserve_grammar.frontends.shell.lowering import policy_to_gbnf

__all__ = ["policy_to_gbnf"]
