"""`strictserve policy`."""

import argparse
import json
import sys
from typing import Any

from strictserve.core.errors import StartError


def add_parser(commands: Any) -> None:
    policy = commands.add_parser(
        "policy",
        allow_abbrev=False,
        help="draft a shell policy from a command's help text",
        description="Draft a shell policy from the help text on standard input: ls --help | strictserve policy",
        epilog="The draft allows every flag that the text lists. Delete those that the model must not use.",
    )
    policy.add_argument("name", nargs="*", help='the command, as in "git log" (default: the one in the usage line)')
    policy.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from strictserve.cli.help_text import draft_policy
    from strictserve.cli.text_files import decode
    from strictserve_grammar import ConstraintError
    from strictserve_grammar.analysis import policy_to_gbnf

    if sys.stdin.isatty():
        raise StartError("pipe a command's help text in, as in: ls --help | strictserve policy")
    try:
        policy = draft_policy(decode(sys.stdin.buffer.read(), errors="replace"), " ".join(options.name))
        policy_to_gbnf(policy)
    except ConstraintError as error:
        raise StartError(error.cause) from None
    except ValueError as error:
        raise StartError(str(error)) from None
    print(json.dumps(policy, indent=2))
    print("This draft allows every flag that was found. Delete those that the model must not use.", file=sys.stderr)
