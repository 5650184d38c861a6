"""The steps of a calibration. The server and `strictserve calibrate` differ only in how they get the answers."""

import copy
import json
import math
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jsonpointer import set_pointer

from strictserve.core.calibration import Calibration, Correction, Task
from strictserve.core.errors import ApiError
from strictserve.core.limits import DEFAULT_RISK, MAX_CALIBRATION_SCORES
from strictserve.core.pointers import is_within, scalars, value_at
from strictserve.features.calibration import fitting
from strictserve.features.calibration.bias import BLANK_INPUTS, bias_for_shares, prompt_bias
from strictserve.features.calibration.class_shares import ClassShares, read_class_shares
from strictserve.features.calibration.fitting import FOLDS, NO_LABEL, Fit
from strictserve.features.calibration.input_profile import profile_of
from strictserve.features.calibration.labels import (
    Entry,
    Judged,
    judge,
    label_key,
    left_out,
    require_possible,
    scores_by_field,
    unlabelled_fields,
)
from strictserve.features.calibration.report import Rows, build_report
from strictserve.features.calibration.threshold import find_threshold
from strictserve.features.scoring.values import as_text

Ask = Callable[[Sequence[int | str], Calibration], Awaitable[list[dict[str, Any]]]]
"""Extracts the sample's inputs at these indexes, or these texts, with confidence and under this calibration.

An input that is among the examples must not be shown itself.
"""
Compute = Callable[..., Awaitable[Any]]
"""Calls a function with arguments, wherever its time does no harm."""

_TYING_KEYWORDS = ('"anyOf"', '"oneOf"', '"allOf"', '"if"', '"not"', '"depend', '"maxProperties"')
_LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class Sample:
    task: Task
    schema: str
    labels: Sequence[Any]
    """One for each input, None where it has none."""
    score_fields: bool | None = None
    """None scores the closed fields if there are any."""
    precision: float | None = None
    risk: float = DEFAULT_RISK
    class_shares: ClassShares = field(default_factory=dict)
    texts: Sequence[str] = ()
    """The inputs that are text. The calibration keeps a profile of them."""

    @property
    def has_labels(self) -> bool:
        return any(label is not None for label in self.labels)


async def in_place(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


async def calibrate(sample: Sample, ask: Ask, compute: Compute = in_place) -> tuple[Calibration, dict[str, Any]]:
    """The calibration and its report. Raises ApiError."""
    if (count := len(sample.labels) - sum(not text.strip() for text in sample.texts)) < 2:
        message = f"A calibration needs at least 2 inputs that are not empty, and this has {count}."
        raise ApiError(message, param="inputs", code="invalid_value")
    if sample.precision is not None and not sample.has_labels:
        message = "A precision needs labels: only they can tell how often accepted rows are right."
        raise ApiError(message, param="labels", code="invalid_value")
    plain, results = await _first_answers(sample, ask, compute)
    # A message names its input by its place in one batch, which is not the caller's.
    failures = {
        index: re.sub(r"inputs\[\d+]", "The input", each["error"]["message"])
        for index, each in enumerate(results)
        if "error" in each
    }
    inputs = [index for index in range(len(results)) if index not in failures]
    if len(inputs) < 2:
        cause = f" The first failure: {next(iter(failures.values()))}" if failures else ""
        message = f"A calibration needs at least 2 inputs that get an answer, and this has {len(inputs)}.{cause}"
        raise ApiError(message, param="inputs", code="invalid_value")
    entries, labels = [results[index] for index in inputs], [sample.labels[index] for index in inputs]
    plain = plain.model_copy(update={"unlabelled_fields": await compute(_unlabelled, labels, entries)})
    folds = _folds(labels)
    shares = read_class_shares(sample.class_shares, entries[0])
    # With nearest examples each input has a prompt of its own, of which a blank input's prompt says nothing.
    needs_blanks = not (sample.has_labels or sample.task.nearest_examples)
    blanks = [each for each in await ask(BLANK_INPUTS, plain) if "error" not in each] if needs_blanks else []
    fits: dict[str, Fit[Correction]] = await compute(_fit_corrections, plain, entries, labels, folds, blanks, shares)

    # Each labelled row is answered as a new one would be: under corrections that never saw its label.
    held_out: dict[int, Entry] = {}
    for fold in range(FOLDS):
        rows = [row for row, label in enumerate(labels) if label is not None and folds[row] == fold]
        corrected = _with_corrections(plain, {pointer: fit.by_fold[fold] for pointer, fit in fits.items()})
        known = await compute(_without_asking, sample.schema, corrected, [entries[row] for row in rows])
        held_out |= {row: entry for row, entry in zip(rows, known, strict=True) if entry}
        if rest := [row for row in rows if row not in held_out]:
            answers = await ask([inputs[row] for row in rest], corrected)
            held_out |= {row: entry for row, entry in zip(rest, answers, strict=True) if "error" not in entry}
    result: tuple[Calibration, dict[str, Any]]
    result = await compute(_finish, sample, plain, fits, entries, held_out, labels, folds, failures)
    return result


async def _first_answers(sample: Sample, ask: Ask, compute: Compute) -> tuple[Calibration, list[dict[str, Any]]]:
    """One input goes ahead of the rest, so that a refusal comes before the long wait."""
    plain = Calibration(task=sample.task, score_fields=sample.score_fields is not False)
    try:
        results = await ask([0], plain)
    except ApiError as error:
        if error.code != "nothing_to_score" or sample.score_fields:
            raise
        plain = Calibration(task=sample.task, score_fields=False)
        results = await ask([0], plain)
    count = len(sample.labels)
    while "error" in results[-1] and len(results) < count:
        results += await ask([len(results)], plain)
    if "error" not in results[-1]:
        candidates = sum(map(len, results[-1].get("field_scores", {}).values()))
        if count * candidates > MAX_CALIBRATION_SCORES:
            most = MAX_CALIBRATION_SCORES // candidates
            message = f"With {candidates} candidates a calibration takes at most {most} inputs, and this has {count}."
            raise ApiError(message, param="inputs", code="too_many_inputs")
        if not (plain.score_fields or sample.has_labels):
            message = "Without labels a calibration only corrects scored fields, and this has none. Give labels."
            raise ApiError(message, param="labels", code="nothing_to_calibrate")
        await compute(require_possible, sample.labels, results[-1])
        await compute(read_class_shares, sample.class_shares, results[-1])
    return plain, results + (await ask(range(len(results), count), plain) if len(results) < count else [])


def _unlabelled(labels: Sequence[Any], entries: Sequence[Entry]) -> list[str]:
    return unlabelled_fields(labels, entries) if any(label is not None for label in labels) else []


def _folds(labels: Sequence[Any]) -> list[int]:
    """Shuffled, since files are often sorted by label. A row without one is never held out."""
    labelled = np.random.default_rng(0).permutation([row for row, label in enumerate(labels) if label is not None])
    folds = dict(zip(labelled.tolist(), np.arange(len(labelled)) % FOLDS, strict=True))
    return [int(folds.get(row, -1)) for row in range(len(labels))]


def _logprobs(scores: Sequence[dict[str, Any]]) -> dict[str, float]:
    return {as_text(each["value"]): math.log(max(each["probability"], _LEAST_PROBABILITY)) for each in scores}


def _fit_corrections(
    plain: Calibration,
    entries: Sequence[Entry],
    labels: Sequence[Any],
    folds: Sequence[int],
    blanks: Sequence[Entry],
    shares: Mapping[str, Mapping[str, float]],
) -> dict[str, Fit[Correction]]:
    fits, blank_scores = {}, scores_by_field(blanks)
    for pointer, by_row in scores_by_field(entries).items():
        values = sorted((each["value"] for each in next(iter(by_row.values()))), key=as_text)
        candidates, places = list(map(as_text, values)), {label_key(each): at for at, each in enumerate(values)}
        logprobs, blank_logprobs = (_matrix(each, candidates) for each in (by_row, blank_scores.get(pointer, {})))
        bias = None
        if pointer in shares:
            bias = bias_for_shares(logprobs, np.array([shares[pointer][text] for text in candidates]))
        if all(label is None for label in labels) or not plain.covers(pointer):
            if bias is not None:
                fits[pointer] = fitting.remove_bias("bias and class shares", candidates, bias)
            elif plain.covers(pointer):
                fits[pointer] = fitting.remove_bias("bias", candidates, prompt_bias(logprobs, blank_logprobs))
        else:
            wanted = [None if labels[row] is None else label_key(value_at(labels[row], pointer)) for row in by_row]
            right = np.array([places.get(text, NO_LABEL) if text else NO_LABEL for text in wanted])
            fits[pointer] = fitting.fit_correction(candidates, logprobs, right, np.array(folds)[list(by_row)], bias)
    return fits


def _matrix(by_row: Mapping[int, Sequence[dict[str, Any]]], candidates: Sequence[str]) -> fitting.Floats:
    """Log-probabilities, with a row for each input and a column for each candidate."""
    rows = [[row[text] for text in candidates] for row in map(_logprobs, by_row.values())]
    return np.array(rows).reshape(len(rows), len(candidates))


def _with_corrections(plain: Calibration, corrections: dict[str, Correction | None]) -> Calibration:
    return plain.model_copy(update={"corrections": {pointer: each for pointer, each in corrections.items() if each}})


def _without_asking(schema: str, calibration: Calibration, entries: Sequence[Entry]) -> list[Entry | None]:
    """Each entry under the calibration. None where only the model can tell, as when it writes after a changed value."""
    may_be_tied = any(keyword in schema for keyword in _TYING_KEYWORDS)
    return [_corrected(entry, calibration, may_be_tied) if calibration.corrections else entry for entry in entries]


def _corrected(entry: Entry, calibration: Calibration, may_be_tied: bool) -> Entry | None:
    fields = entry["field_scores"]
    if may_be_tied and list(fields) != list(entry["confidence"])[:1]:
        return None
    value, confidence = copy.deepcopy(entry["value"]), dict(entry["confidence"])
    has_open_values = any(not any(is_within(pointer, scored) for scored in fields) for pointer in confidence)
    for pointer, scores in fields.items():
        logprobs = calibration.logprobs(pointer, _logprobs(scores))
        text = max(logprobs, key=logprobs.__getitem__)
        best = json.loads(text)
        if (
            pointer not in confidence
            or isinstance(best, dict | list)
            or (has_open_values and best != scores[0]["value"])
        ):
            return None
        value, confidence[pointer] = set_pointer(value, pointer, best) if pointer else best, math.exp(logprobs[text])
    return {**entry, "value": value, "confidence": confidence} if len(confidence) == len([*scalars(value)]) else None


def _finish(
    sample: Sample,
    plain: Calibration,
    fits: dict[str, Fit[Correction]],
    entries: Sequence[Entry],
    held_out: dict[int, Entry],
    labels: Sequence[Any],
    folds: Sequence[int],
    failures: dict[int, str],
) -> tuple[Calibration, dict[str, Any]]:
    def judged(entry: Entry, row: int) -> list[Judged]:
        return [each for each in judge(entry, labels[row]) if plain.covers(each.pointer)]

    before = [judged(entries[row], row) for row in held_out]
    after = [judged(entry, row) for row, entry in held_out.items()]
    if held_out and plain.unlabelled_fields and not any(after):
        message = f"No label has any of the answers' fields: {', '.join(plain.unlabelled_fields)}."
        raise ApiError(message, param="labels", code="invalid_label")
    curves, after = _fit_curves(after, [folds[row] for row in held_out])
    rows = Rows(after, [left_out(entry, labels[row]) for row, entry in held_out.items()])
    rows_before = Rows(before, [left_out(entries[row], labels[row]) for row in held_out])
    calibration = _with_corrections(plain, {pointer: fit.whole for pointer, fit in fits.items()})
    calibration = calibration.model_copy(update={"curves": curves, "inputs": profile_of(sample.texts)})
    if sample.precision is not None:
        threshold = find_threshold(rows.confidence, rows.is_right, sample.precision, sample.risk) if after else None
        stated = {"precision": sample.precision, "risk": sample.risk, "threshold": threshold}
        calibration = calibration.model_copy(update=stated)
    methods = {pointer: fit.method for pointer, fit in fits.items()}
    return calibration, build_report(calibration, methods, len(entries), rows_before, rows, failures)


def _fit_curves(rows: list[list[Judged]], folds: Sequence[int]) -> tuple[dict[str, Any], list[list[Judged]]]:
    """The curves for generated values, and the rows with each confidence from a curve that never saw them."""
    curves, rows = {}, [list(row) for row in rows]
    for kind in ("null", "value"):
        places = [
            (row, place)
            for row, values in enumerate(rows)
            for place, each in enumerate(values)
            if not each.is_scored and (each.value is None) == (kind == "null")
        ]
        values = [rows[row][place] for row, place in places]
        fit = fitting.fit_curve(
            [each.pointer for each in values],
            np.array([each.confidence for each in values]),
            np.array([each.is_right for each in values], dtype=float),
            np.array([folds[row] for row, _ in places]),
        )
        if fit.whole:
            curves[kind] = fit.whole
        for (row, place), each in zip(places, values, strict=True):
            if curve := fit.by_fold[folds[row]]:
                rows[row][place] = replace(each, confidence=curve.apply(each.pointer, each.confidence))
    return curves, rows
