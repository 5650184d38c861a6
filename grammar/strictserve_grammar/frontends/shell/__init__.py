"""Shell policies: the commands that may be written, as a grammar. Nothing here runs a command."""
