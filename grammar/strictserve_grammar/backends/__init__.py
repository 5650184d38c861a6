"""The grammar engines, behind one matcher protocol."""
