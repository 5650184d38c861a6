"""`strictserve serve`."""

import argparse
import json
import math
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from strictserve.errors import StartError
from strictserve.reasoning.marks import PARSERS
from strictserve.settings import DEFAULT_MODEL, Settings

# vLLM's counts too, so that a deployment that moves here stays guarded.
_KEY_VARIABLES = ("STRICTSERVE_API_KEY", "VLLM_API_KEY")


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
    serve.add_argument(
        "--reasoning-parser",
        choices=sorted(PARSERS),
        metavar="NAME",
        help="vLLM's name for the marks around a model's thinking, or none (default: told from the chat template)",
    )
    not_needed = "not needed: tools always work, in the format of the chat template"
    serve.add_argument("--enable-auto-tool-choice", action="store_true", help=not_needed)
    serve.add_argument("--tool-call-parser", metavar="NAME", help=not_needed)
    _add_operation_flags(serve.add_argument_group("in production"), defaults)
    serve.set_defaults(run=run, engine_flags=[])


def _add_operation_flags(group: Any, defaults: Settings) -> None:
    group.add_argument(
        "--api-key",
        action="append",
        metavar="KEY",
        help=f"require this key on /v1 routes; may be repeated (default: ${_KEY_VARIABLES[0]})",
    )
    group.add_argument(
        "--max-queue",
        type=_natural,
        default=defaults.max_queue,
        metavar="N",
        help="answer 429 while this many requests are waiting (default: %(default)s)",
    )
    for flag, default, does in (
        ("--request-timeout", defaults.request_seconds, "the longest that a request may take, or 0 for no limit"),
        ("--drain-delay", defaults.drain_delay_seconds, "after SIGTERM, go on taking requests for this long"),
        ("--grace-period", defaults.grace_seconds, "and then give running requests this long"),
    ):
        group.add_argument(flag, type=_seconds, default=default, metavar="SECONDS", help=f"{does} (default: {default})")
    group.add_argument(
        "--precompile",
        type=_constraints_in,
        action="extend",
        default=[],
        metavar="PATH",
        help="compile this schema file, or a folder's *.json, before reporting ready; may be repeated",
    )
    group.add_argument("--log-format", choices=("json", "text"), help="(default: text on a terminal, else json)")


def run(options: argparse.Namespace) -> None:
    settings = Settings(
        host=options.host,
        port=options.port,
        chat_template=options.chat_template,
        close_on_limit=options.close_on_limit,
        jump_forward=options.jump_forward,
        grammar_cache_bytes=options.grammar_cache_mib << 20,
        reasoning_parser=options.reasoning_parser,
        api_keys=_api_keys(options.api_key),
        max_queue=options.max_queue,
        request_seconds=options.request_timeout,
        drain_delay_seconds=options.drain_delay,
        grace_seconds=options.grace_period,
        precompile=tuple(options.precompile),
        log_format=options.log_format or ("text" if sys.stderr.isatty() else "json"),
    )
    # Imported late: vLLM's processes import this module again, and --help should be quick.
    from strictserve.server import serve

    serve(settings, options.engine_flags)


def _api_keys(from_flags: list[str] | None) -> tuple[str, ...]:
    variable = next((name for name in _KEY_VARIABLES if name in os.environ), None)
    if from_flags:
        source, keys = "--api-key", [key.strip() for key in from_flags]
    elif variable:
        source, keys = variable, os.environ[variable].split()
    else:
        return ()
    # Most likely a secret that was not filled in, and serving without it would leave the server open.
    if not (keys and all(keys)):
        raise StartError(f"{source} is empty. Give it a key, or leave it out to serve without one.")
    return tuple(keys)


def _constraints_in(path: str) -> list[tuple[str, dict[str, Any]]]:
    files = sorted(Path(path).glob("*.json")) if Path(path).is_dir() else [Path(path)]
    if not files:
        raise argparse.ArgumentTypeError(f"{path} holds no *.json file")
    return [(str(file), _constraint_fields(file)) for file in files]


def _constraint_fields(file: Path) -> dict[str, Any]:
    try:
        value = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {file} as JSON: {error}") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(f"{file} must hold a JSON object")
    if fields := {name: value[name] for name in ("response_format", "structured_outputs") if name in value}:
        return fields
    return {"response_format": value} if value.get("type") == "json_schema" else {"json_schema": value}


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, 0 or more")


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
