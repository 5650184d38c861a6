"""The `strictserve` command."""

import argparse
import importlib
import pkgutil
import sys
from importlib.metadata import version

from strictserve.cli import commands
from strictserve.core.errors import StartError


def main() -> None:
    parser = argparse.ArgumentParser(prog="strictserve", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=version("strictserve"))
    subparsers = parser.add_subparsers(dest="command", required=True)
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").add_parser(subparsers)

    options, unknown = parser.parse_known_args()
    if "engine_flags" in options:
        options.engine_flags = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        options.run(options)
    except StartError as error:
        sys.exit(f"strictserve: {error}")
