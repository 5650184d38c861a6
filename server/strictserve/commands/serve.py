"""`strictserve serve`."""

import argparse
from pathlib import Path
from typing import Any

from strictserve.settings import DEFAULT_MODEL, Settings


def add_parser(commands: Any) -> None:
    # MODEL is left to vLLM's parser, which alone can tell it from the value of an engine flag.
    serve = commands.add_parser(
        "serve",
        allow_abbrev=False,
        help="serve a model",
        usage="strictserve serve [MODEL] [options] [vLLM engine flags]",
        description=f"Serve MODEL, a Hugging Face name or a folder (default: {DEFAULT_MODEL}).",
        epilog="Other flags go to vLLM's engine under their own names, as in --max-model-len 4096.",
    )
    defaults = Settings()
    serve.add_argument("--host", default=defaults.host, help="address to listen on (default: %(default)s)")
    serve.add_argument("--port", type=_port, default=defaults.port, help="port to listen on (default: %(default)s)")
    serve.add_argument("--chat-template", type=_text_of, metavar="FILE", help="a Jinja template to use for chats")
    serve.add_argument(
        "--close-on-limit", action="store_true", help="finish documents within the token limit unless told otherwise"
    )
    serve.add_argument(
        "--no-jump-forward", dest="jump_forward", action="store_false", help="have the model write forced tokens too"
    )
    serve.add_argument(
        "--grammar-cache-mib",
        type=_natural,
        default=defaults.grammar_cache_bytes >> 20,
        metavar="MIB",
        help="size of the grammar cache, in the front end and again in the engine (default: %(default)s)",
    )
    serve.set_defaults(run=run, engine_flags=[])


def run(options: argparse.Namespace) -> None:
    settings = Settings(
        host=options.host,
        port=options.port,
        chat_template=options.chat_template,
        close_on_limit=options.close_on_limit,
        jump_forward=options.jump_forward,
        grammar_cache_bytes=options.grammar_cache_mib << 20,
    )
    # Imported late: vLLM's processes import this module again, and --help should be quick.
    from strictserve.server import serve

    serve(settings, options.engine_flags)


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _port(text: str) -> int:
    if (port := _natural(text)) > 65535:
        raise argparse.ArgumentTypeError(f"{port} is above 65535")
    return port


def _text_of(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error}") from None
