"""`strictserve check`."""

import argparse
import asyncio
import io
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from strictserve.core.errors import StartError
from strictserve.core.settings import DEFAULT_MODEL

if TYPE_CHECKING:
    from strictserve.core.sloppy_schemas import Correction
    from strictserve.features.report.model import Report
    from strictserve_grammar import Vocabulary

_FAILED, _NOT_CHECKED = 1, 2


def add_parser(commands: Any) -> None:
    check = commands.add_parser(
        "check",
        allow_abbrev=False,
        help="report what a schema costs and how to simplify it",
        description="Report whether a schema is enforced exactly, what it costs, and how to simplify it.",
        epilog="Exit status: 0 if the server takes the schema, 1 if it refuses it, 2 if it could not be checked.",
    )
    check.add_argument("source", metavar="FILE", help="JSON or YAML, - for standard input, or module:PydanticModel")
    check.add_argument("--model", default=DEFAULT_MODEL, help="whose tokenizer counts tokens (default: %(default)s)")
    check.add_argument("--json", action="store_true", help="print the report as JSON")
    check.add_argument("--graph", action="store_true", help="print the states and transitions as Mermaid")
    check.add_argument("--strict", action="store_true", help="exit with 1 on a warning too, such as a likely typo")
    check.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from strictserve.cli.schema_files import load_schema_text
    from strictserve.features.report.text import as_text
    from strictserve.workers.handle import WorkerLost

    try:
        schema, corrections = load_schema_text(options.source)
    except StartError as error:
        _stop(options, str(error))
    try:
        report = asyncio.run(_check(schema, _vocabulary(options), options.graph, corrections))
    except WorkerLost as lost:
        _stop(options, f"the schema was not checked: {lost.cause}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A field's name may be beyond the terminal's encoding.
    if options.json:
        print(json.dumps(asdict(report), indent=2))
    elif options.graph and report.graph:
        print(report.graph)
    else:
        print(as_text(report), file=sys.stderr if options.graph else sys.stdout)
    failing = ("error", "warning") if options.strict else ("error",)
    if any(finding.severity in failing for finding in report.findings):
        sys.exit(_FAILED)


async def _check(schema: str, vocabulary: "Vocabulary", graph: bool, corrections: list["Correction"]) -> "Report":
    from strictserve.features.report.checker import Checker
    from strictserve.workers.pools import grammar_pool

    pool = grammar_pool(vocabulary)
    try:
        return await Checker(pool).check(schema, graph, corrections)
    finally:
        await pool.close()


def _vocabulary(options: argparse.Namespace) -> "Vocabulary":
    from huggingface_hub import try_to_load_from_cache

    from strictserve_grammar import Vocabulary

    name = options.model
    try:
        if not Path(name).is_dir():
            # Asking the Hub whether cached files are current can take longer than the whole check.
            cached = [
                try_to_load_from_cache(name, file)
                for file in ("config.json", "tokenizer_config.json", "tokenizer.json")
            ]
            name = str(Path(str(cached[0])).parent) if all(isinstance(path, str) for path in cached) else name
        return Vocabulary.from_pretrained(name)
    except Exception as error:  # The tokenizers library raises no narrower type.
        _stop(options, f"cannot load the tokenizer of {options.model}: {error}")


def _stop(options: argparse.Namespace, cause: str) -> NoReturn:
    if options.json:
        print(json.dumps({"error": {"message": cause}}))
    print(f"strictserve: {cause}", file=sys.stderr)
    sys.exit(_NOT_CHECKED)
