"""The subcommands, one a module. Each has `add_parser(commands)`, which sets `run`, and imports heavy things late."""
