"""Chooses the kind of job that `strictserve extract --ray` runs."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from strictserve.cli.batch.inputs import is_parquet
from strictserve.cli.batch.job import Summary, beside, is_url, names_a_folder, run_job
from strictserve.cli.ray.cluster import connect
from strictserve.cli.ray.jobs import run_parquet_job, send_all_to_ray
from strictserve.core.errors import StartError


def extract_on_ray(options: argparse.Namespace, task: dict[str, Any]) -> Summary:
    if not options.model:
        raise StartError("--ray starts engines of its own, so it needs --model.")
    arguments = {name: value for name, value in task.items() if value is not None}
    arguments |= {name: getattr(options, name) for name in ("field", "engine_flags", "chat_template", "batch_size")}
    cluster = partial(connect, arguments, options.actors, options.gpus_per_actor)
    source = _location(options.input)
    if (isinstance(source, str) or is_parquet(source)) and (output := _output_folder(options, source)):
        tally = run_parquet_job(cluster, source, output, task, options.field, options.retry_errors)
        return Summary(output, tally.rows, sum(tally.failed.values()))
    return run_job(options, task, partial(send_all_to_ray, cluster, options.model))


def _output_folder(options: argparse.Namespace, source: Path | str) -> Path | str | None:
    """None if the output is one file."""
    if not options.output:
        if isinstance(source, str):
            raise StartError("an input at a URL needs --output.")
        return beside(source, ".results.parquet")
    output = _location(options.output)
    if isinstance(output, str) or names_a_folder(options):
        return output
    return output if output.suffix.lower() == ".parquet" and not output.exists() else None


def _location(name: str) -> Path | str:
    return name if is_url(name) else Path(name)
