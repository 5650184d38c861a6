"""`strictserve serve`."""

import argparse
import sys
from typing import Any

from strictserve.chat.reasoning.tags import PARSERS
from strictserve.cli import flag_values, store_flags
from strictserve.core import upstream_target as target
from strictserve.core.settings import DEFAULT_MODEL, Settings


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
    serve.add_argument(
        "--port", type=flag_values.port, default=defaults.port, help="port to listen on (default: %(default)s)"
    )
    serve.add_argument(
        "--chat-template", type=flag_values.text_of, metavar="FILE", help="a Jinja template to use for chats"
    )
    serve.add_argument(
        "--close-on-limit", action="store_true", help="finish documents within the token limit unless told otherwise"
    )
    serve.add_argument("--strict-fields", action="store_true", help="refuse unknown fields and hosted tools with a 400")
    serve.add_argument(
        "--behind-router", action="store_true", help="read a routed request's body from the copy that HAProxy makes"
    )
    serve.add_argument(
        "--no-jump-forward", dest="jump_forward", action="store_false", help="have the model write forced tokens too"
    )
    serve.add_argument("--no-drafts", dest="drafts", action="store_false", help="never guess the tokens that come next")
    serve.add_argument(
        "--grammar-cache-mib",
        type=flag_values.natural,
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
    store_flags.add_flags(serve.add_argument_group("the store, for files, batches and responses"))
    _add_upstream_flags(serve.add_argument_group("a model behind another API"))
    serve.set_defaults(run=run, engine_flags=[])


def _add_operation_flags(group: Any, defaults: Settings) -> None:
    group.add_argument(
        "--api-key",
        action="append",
        metavar="KEY",
        help=f"require this key on /v1 routes; may be repeated (default: ${flag_values.KEY_VARIABLES[0]})",
    )
    group.add_argument(
        "--max-queue",
        type=flag_values.natural,
        default=defaults.max_queue,
        metavar="N",
        help="answer 429 while this many requests are waiting (default: %(default)s)",
    )
    for flag, default, does in (
        ("--request-timeout", defaults.request_seconds, "the longest that a request may take, or 0 for no limit"),
        ("--drain-delay", defaults.drain_delay_seconds, "after SIGTERM, go on taking requests for this long"),
        ("--grace-period", defaults.grace_seconds, "and then give running requests this long"),
    ):
        group.add_argument(
            flag, type=flag_values.seconds, default=default, metavar="SECONDS", help=f"{does} (default: {default})"
        )
    group.add_argument(
        "--precompile",
        type=flag_values.constraints_in,
        action="extend",
        default=[],
        metavar="PATH",
        help="compile this schema file, or a folder's *.json, before reporting ready; may be repeated",
    )
    group.add_argument("--log-format", choices=("json", "text"), help="(default: text on a terminal, else json)")


def _add_upstream_flags(group: Any) -> None:
    group.add_argument("--upstream-url", metavar="URL", help=f"its base URL; the key is ${target.KEY_VARIABLE}")
    group.add_argument("--upstream-model", metavar="NAME", help="chat requests that name this model go there")
    group.add_argument(
        "--upstream-timeout",
        type=flag_values.seconds,
        default=target.DEFAULT_SECONDS,
        metavar="SECONDS",
        help="the longest wait for its answer, retries included (default: %(default)g)",
    )


def run(options: argparse.Namespace) -> None:
    settings = Settings(
        host=options.host,
        port=options.port,
        chat_template=options.chat_template,
        close_on_limit=options.close_on_limit,
        strict_fields=options.strict_fields,
        behind_router=options.behind_router,
        jump_forward=options.jump_forward,
        drafts=options.drafts,
        grammar_cache_bytes=options.grammar_cache_mib << 20,
        reasoning_parser=options.reasoning_parser,
        upstream=target.read_target(options.upstream_url, options.upstream_model, options.upstream_timeout),
        store=store_flags.read_settings(options),
        api_keys=flag_values.api_keys(options.api_key),
        max_queue=options.max_queue,
        request_seconds=options.request_timeout,
        drain_delay_seconds=options.drain_delay,
        grace_seconds=options.grace_period,
        precompile=tuple(options.precompile),
        log_format=options.log_format or ("text" if sys.stderr.isatty() else "json"),
    )
    # Imported late: vLLM's processes import this module again, and --help should be quick.
    from strictserve.cli.startup.server import serve

    serve(settings, options.engine_flags)
