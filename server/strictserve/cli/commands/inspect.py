"""`strictserve inspect`."""

import argparse
import json
import sys
from typing import Any

from strictserve.cli import flag_values
from strictserve.core.errors import StartError
from strictserve.core.settings import Settings


def add_parser(commands: Any) -> None:
    inspect = commands.add_parser(
        "inspect",
        allow_abbrev=False,
        help="say how a model would be served, without its weights",
        usage="strictserve inspect MODEL [options] [vLLM engine flags]",
        description="Say how MODEL, a Hugging Face name or a folder, would be served on this machine.",
        epilog="Other flags are those of vLLM's engine, as for serve. The exit status is 1 if it would be refused.",
    )
    inspect.add_argument(
        "--chat-template", type=flag_values.text_of, metavar="FILE", help="a Jinja template to use for chats"
    )
    inspect.add_argument("--json", action="store_true", help="print one JSON object")
    inspect.set_defaults(run=run, engine_flags=[])


def run(options: argparse.Namespace) -> None:
    if not options.engine_flags:
        raise StartError("name a model, as in: strictserve inspect Qwen/Qwen3-8B")
    from strictserve.cli.inspection import as_lines, inspect_model

    try:
        facts = inspect_model(options.engine_flags, Settings(chat_template=options.chat_template))
    except StartError as error:
        if not options.json:
            raise
        print(json.dumps({"refused": str(error)}, indent=2))
        sys.exit(1)
    print(json.dumps(facts, indent=2, ensure_ascii=False) if options.json else "\n".join(as_lines(facts)))
