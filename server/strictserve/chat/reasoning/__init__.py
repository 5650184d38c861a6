"""The thinking that a reasoning model does before it answers."""
