"""Validates a batch's input file, and writes its output files. These block, and run in one of the store's threads."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from strictserve.features.batches.input_file import InputFile
from strictserve.features.batches.results import not_run
from strictserve.store.batch_steps import LeaseLost, Step
from strictserve.store.files import BodyMissing
from strictserve.store.store import Store

_BYTES_A_TRANSACTION = 256 << 10


def take_a_step(store: Store, own_models: Collection[str]) -> bool:
    """Returns whether there was one to take."""
    if (step := store.take_step()) is None:
        return False
    with suppress(LeaseLost):
        if step.batch.status == "validating":
            _validate(step, {*own_models, *store.queue.replicas_by_model()})
        else:
            _finalize(step)
    while store.batches.sweep():
        pass
    return True


def _validate(step: Step, served_models: Collection[str]) -> None:
    step.clear_requests()  # A replica may have died halfway through this file.
    file = InputFile(step.batch.endpoint, step.batch.model, served_models)
    rows: list[dict[str, Any]] = []
    size = 0
    try:
        for row in file.requests(step.read_input()):
            rows.append(row)
            if (size := size + len(row["body"])) > _BYTES_A_TRANSACTION:
                step.add_requests(rows)
                rows, size = [], 0
    except BodyMissing as error:
        file.errors = [{"code": error.code, "line": None, "message": str(error), "param": "input_file_id"}]
    if file.errors or file.model is None:
        step.end("failed", {}, errors=file.errors)
    else:
        step.add_requests(rows)
        step.start(file.model, file.total)


def _finalize(step: Step) -> None:
    """Requests that were never answered go into the error file, so each custom_id is in exactly one of the files."""
    batch = step.batch
    unanswered = batch.total - batch.completed - batch.failed
    status = (
        "cancelled" if batch.status == "cancelling" else "expired" if unanswered or not batch.total else "completed"
    )

    def answers(are_errors: bool) -> Iterator[bytes]:
        return (b"".join(row.text for row in page) for page in step.results(are_errors))

    def errors() -> Iterator[bytes]:
        yield from answers(are_errors=True)
        for page in step.unanswered():
            yield b"".join(not_run(row.custom_id, status) for row in page)

    file_ids = {}
    if batch.completed:
        file_ids["output_file_id"] = step.write_file("output", answers(are_errors=False))
    if batch.failed or unanswered:
        file_ids["error_file_id"] = step.write_file("error", errors())
    step.end(status, file_ids, failed=batch.failed + unanswered)
