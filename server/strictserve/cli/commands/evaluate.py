"""`strictserve evaluate`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from strictserve.core.errors import StartError


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "evaluate",
        allow_abbrev=False,
        help="score the results of `extract` against labels, or compare two results files",
        description="Score RESULTS against labelled rows, beside answers that need no model. With OTHER, say which of "
        "the two is better, and whether that could be chance. No server is needed.",
    )
    parser.add_argument("results", type=Path, metavar="RESULTS", help="as `strictserve extract` wrote it")
    parser.add_argument("other", type=Path, metavar="OTHER", nargs="?", help="other results for the same rows")
    labels = "the rows that were extracted, with columns named as the fields, or one named `label`"
    parser.add_argument("--labels", type=Path, metavar="FILE", required=True, help=labels)
    parser.add_argument("--label-column", metavar="NAME", help="the column of right answers, or of their one field")
    parser.add_argument("--field", metavar="NAME", help="the text's column or key (default: text)")
    parser.add_argument("--sheet", metavar="NAME", help="of a workbook (default: the one that has the column)")
    parser.add_argument("--schema", metavar="FILE", help="says which columns are labels (default: the results' fields)")
    examples = "the rows that the model learnt from, which the dictionary then learns from too"
    parser.add_argument("--examples", type=Path, metavar="FILE", help=examples)
    parser.add_argument("--examples-sheet", metavar="NAME", help="of the examples' workbook")
    page = "a page with plots (default: RESULTS' name + .evaluation.html)"
    parser.add_argument("--report", type=Path, metavar="FILE", help=page)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from strictserve.cli.labelled import evaluation_page
    from strictserve.cli.labelled.evaluation import LabelledFile, evaluate_files
    from strictserve.cli.labelled.page import html_page, text_lines
    from strictserve.cli.schema_files import load_schema

    paths = [path for path in (options.results, options.other) if path]
    beside = options.results.resolve()
    page = options.report or beside.with_name(f"{beside.stem.removesuffix('.results')}.evaluation.html")
    if page.resolve() in {
        Path(each).resolve() for each in (*paths, options.labels, options.examples, options.schema) if each
    }:
        raise StartError(f"--report would overwrite {page}, which the command reads.")
    examples = options.examples and LabelledFile(options.examples, options.examples_sheet)
    schema = load_schema(options.schema) if options.schema else None
    labelled = LabelledFile(options.labels, options.sheet)
    report = evaluate_files(paths, labelled, examples, schema, options.field, options.label_column)

    tables = evaluation_page.tables(report)
    print(json.dumps(report, indent=1) if options.json else "\n".join(text_lines(report, tables)))
    title = f"Evaluation against {options.labels.name}"
    try:
        page.write_text(html_page(title, report, tables, evaluation_page.plots(report)), encoding="utf-8")
    except OSError as error:
        raise StartError(f"cannot write {page}: {error.strerror}. --report names another file.") from None
    print(f"The report is in {page}.", file=sys.stderr)
