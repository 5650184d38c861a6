"""One run of `strictserve extract`: reads the lines that lack a result, has them answered, and saves the answers."""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from strictserve.cli.batch.inputs import Line, open_inputs
from strictserve.cli.batch.outputs import open_output
from strictserve.cli.batch.pipeline import Save
from strictserve.cli.batch.sender import Entry
from strictserve.core.errors import StartError


class Work(NamedTuple):
    lines: Iterator[Line]
    total: int
    model: str | None
    """The model of the results so far."""
    save: Save


class Summary(NamedTuple):
    output: Path | str
    rows: int
    failed: int


def run_job(options: argparse.Namespace, task: dict[str, Any], do: Callable[[Work], None]) -> Summary:
    if urls := [name for name in (options.input, options.output or "") if is_url(name)]:
        raise StartError(
            f"{urls[0]} is a URL. Only --ray, from Parquet to a folder of Parquet, reads and writes those."
        )
    inputs = open_inputs(Path(options.input), options.field, options.sheet)
    if task["calibration"]:
        from strictserve.cli.calibration.drift import drift_note

        if note := drift_note(task["calibration"], (line.text for line in inputs if not line.problem)):
            print(note, file=sys.stderr)
    path = Path(options.output) if options.output else beside(inputs.path, ".results.jsonl")
    with open_output(path, inputs, task, options.retry_errors, names_a_folder(options)) as output:
        results = output.results
        done = results.count - results.to_redo
        with tqdm(total=inputs.count, initial=done, unit="line") as progress:

            def save(lines: list[Line], entries: list[Entry], model: str | None) -> None:
                output.save(lines, entries, model)
                progress.update(len(lines))

            if done < inputs.count:
                do(Work(results.pending(inputs), inputs.count - done, results.model, save))
    if results.count < inputs.count:
        raise StartError(f"{inputs.path} changed during the run: it had {inputs.count} rows, and then {results.count}.")
    return Summary(path, results.count, results.failed)


def is_url(name: str) -> bool:
    return "://" in name


def names_a_folder(options: argparse.Namespace) -> bool:
    """Without --ray, an output with no suffix is a JSON Lines file."""
    if not options.output or (path := Path(options.output)).is_file():
        return False
    return path.is_dir() or options.output.endswith("/") or (options.ray and not path.suffix)


def beside(source: Path, ending: str) -> Path:
    source = source.resolve() if source.is_dir() else source  # "." has no name.
    return source.with_name(source.stem + ending)
