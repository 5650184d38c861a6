"""What a calibration is worth, in figures and in sentences. Every figure after it is from held-out rows."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from strictserve.core.calibration import Calibration
from strictserve.core.pointers import field_of
from strictserve.features.calibration.labels import Entry, Judged, scores_by_field
from strictserve.features.calibration.threshold import fewest_rows, rows_needed, sweep
from strictserve.features.scoring.values import as_text

Json = dict[str, Any]

_BINS = 10
_CURVE_POINTS = 50
_MOST_CONFUSED = 10
_FEW_ROWS = 30
_LOPSIDED_SHARE = 0.8


class Rows:
    """A row is as sure as its least sure value, and is right if all its values are and it lacks none."""

    def __init__(self, rows: Sequence[Sequence[Judged]], lacking: Sequence[Sequence[tuple[str, Any]]]) -> None:
        self.values = [each for row in rows for each in row]
        self.confidence = np.array([min((each.confidence for each in row), default=0.0) for row in rows])
        pairs = list(zip(rows, lacking, strict=True))
        self.is_right = np.array([not lacks and all(each.is_right for each in row) for row, lacks in pairs])
        self.unwritten = [each for row, lacks in pairs for each in lacks if each[0] not in (one.pointer for one in row)]


def reliability(values: Sequence[Judged]) -> list[Json]:
    bins: defaultdict[int, list[Judged]] = defaultdict(list)
    for each in values:
        bins[min(int(each.confidence * _BINS), _BINS - 1)].append(each)
    return [
        {
            "confidence": sum(each.confidence for each in held) / len(held),
            "accuracy": accuracy(held),
            "count": len(held),
        }
        for _, held in sorted(bins.items())
    ]


def accuracy(values: Sequence[Judged]) -> float:
    return sum(each.is_right for each in values) / max(1, len(values))


def calibration_error(values: Sequence[Judged]) -> float:
    """The gap between confidence and accuracy, averaged over the bins."""
    gaps = (abs(each["confidence"] - each["accuracy"]) * each["count"] for each in reliability(values))
    return float(sum(gaps) / max(1, len(values)))


def build_report(
    calibration: Calibration,
    methods: Mapping[str, str],
    entries: Sequence[Entry],
    before: Rows,
    after: Rows,
    failures: Mapping[int, str],
) -> Json:
    labelled = len(after.is_right)
    report: Json = {"inputs": len(entries), "labelled": labelled}
    report["failures"] = [{"index": index, "message": message} for index, message in failures.items()]
    report["fields"] = {pointer: {"method": method} for pointer, method in methods.items()}
    if labelled:
        stages = {"before": before, "after": after}
        for name, measure in (("accuracy", accuracy), ("calibration_error", calibration_error)):
            report[name] = {stage: measure(rows.values) for stage, rows in stages.items()}
        report["row_accuracy"] = {stage: float(rows.is_right.mean()) for stage, rows in stages.items()}
        for field in dict.fromkeys(field_of(each.pointer) for each in after.values):
            about = report["fields"].setdefault(field, {"method": "logistic" if calibration.curves else "none"})
            about["accuracy"] = {stage: accuracy(_of_field(rows, field)) for stage, rows in stages.items()}
        report["reliability"] = {stage: reliability(rows.values) for stage, rows in stages.items()}
        report["precision_curve"] = {stage: _precision_curve(rows) for stage, rows in stages.items()}
        report["confused"] = _confused(after)
    if labelled and calibration.precision is not None:
        report["review"] = _review(calibration, after)
    unwritten = {field_of(pointer) for pointer, _ in after.unwritten}
    never_written = sorted(unwritten - {field_of(each.pointer) for each in after.values})
    warnings = list(_warnings(report, calibration, entries))
    if never_written:
        warnings.append(f"Labels have {', '.join(never_written)}, and no answer does, so those rows count as wrong.")
    return {"summary": list(_summary(report)), "warnings": warnings, **report}


def _of_field(rows: Rows, field: str) -> list[Judged]:
    return [each for each in rows.values if field_of(each.pointer) == field]


def _precision_curve(rows: Rows) -> list[Json]:
    thresholds, accepted, right = (each.tolist() for each in sweep(rows.confidence, rows.is_right))
    places = np.unique(np.linspace(0, len(thresholds) - 1, _CURVE_POINTS).round().astype(int))
    return [
        {
            "threshold": thresholds[at],
            "accepted_share": accepted[at] / accepted[-1],
            "precision": right[at] / accepted[at],
        }
        for at in places
    ]


def _confused(rows: Rows) -> list[Json]:
    wrong = [(each.pointer, each.label, each.value) for each in rows.values if not each.is_right]
    wrong += [(pointer, label, None) for pointer, label in rows.unwritten]
    counts = Counter((field_of(pointer), as_text(label), as_text(value)) for pointer, label, value in wrong)
    return [
        {"field": field, "label": json.loads(label), "answer": json.loads(value), "count": count}
        for (field, label, value), count in counts.most_common(_MOST_CONFUSED)
    ]


def _review(calibration: Calibration, rows: Rows) -> Json:
    precision, risk, threshold = calibration.precision, calibration.risk, calibration.threshold
    assert precision and risk
    review = {"precision": precision, "risk": risk, "threshold": threshold}
    if threshold is not None:
        accepted = rows.is_right[rows.confidence >= threshold]
        share = len(accepted) / len(rows.is_right)
        return review | {"accepted_share": share, "accepted_precision": float(accepted.mean()), "rows_needed": None}
    needed = rows_needed(rows.confidence, rows.is_right, precision, risk)
    return review | {"accepted_share": 0.0, "accepted_precision": None, "rows_needed": needed}


def _summary(report: Json) -> Iterator[str]:
    if not report["labelled"]:
        yield f"The bias of each closed field was measured on {report['inputs']} inputs, and is removed."
        yield "Without labels, accuracy and calibration error cannot be measured."
        return
    yield f"Cross-validated on {report['labelled']} labelled rows of {report['inputs']}."
    yield "Values right: {before:.1%} before, {after:.1%} after.".format(**report["accuracy"])
    if report["row_accuracy"] != report["accuracy"]:
        yield "Rows wholly right: {before:.1%} before, {after:.1%} after.".format(**report["row_accuracy"])
    yield "Calibration error: {before:.3f} before, {after:.3f} after.".format(**report["calibration_error"])
    if review := report.get("review"):
        yield _verdict(review)


def _verdict(review: Json) -> str:
    precision, certainty = f"{review['precision'] * 100:g}%", f"{(1 - review['risk']) * 100:g}%"
    if review["threshold"] is not None:
        return (
            f"At a confidence of {review['threshold']:.3f} or more, {review['accepted_share']:.1%} of rows are "
            f"accepted, and {review['accepted_precision']:.1%} of those were right. With {certainty} certainty, at "
            f"least {precision} of the accepted rows will be right among new inputs like these."
        )
    if review["rows_needed"]:
        return (
            f"The sample is too small to show a precision of {precision} with {certainty} certainty, so every value "
            f"goes to review. About {review['rows_needed']} labelled rows like these would be needed."
        )
    return (
        f"No threshold reaches a precision of {precision}, so every value goes to review. Even the surest rows fall "
        "short, and more labels are unlikely to help: try a lower precision, clearer instructions or a larger model. "
        f"At least {fewest_rows(review['precision'], review['risk'])} accepted rows would be needed, all of them right."
    )


def _warnings(report: Json, calibration: Calibration, entries: Sequence[Entry]) -> Iterator[str]:
    if failures := report["failures"]:
        yield f"Inputs that failed and were left out: {len(failures)}. The first: {failures[0]['message']}"
    if fields := calibration.unlabelled_fields:
        yield (
            f"No label has {', '.join(fields)}, so the figures and the review leave that out. If null is right there, "
            "write it in a label."
        )
    if report["labelled"]:
        if report["labelled"] < _FEW_ROWS:
            yield f"Figures from {report['labelled']} labelled rows are rough. Label {_FEW_ROWS} or more."
        if not (calibration.corrections or calibration.curves):
            yield "No fit beat the model's own probabilities on held-out rows, so they are left as they are."
        return
    yield (
        "Without labels, each field's values are taken to be about equally common. With very uneven classes, such as "
        "1 fraud in 100, this misleads: it moves answers to the rare values. Label some rows there."
    )
    for pointer, by_row in scores_by_field(entries).items():
        scores = next(iter(by_row.values()))
        favourites = Counter(as_text(each[0]["value"]) for each in by_row.values())
        ((favourite, count),) = favourites.most_common(1)
        name = pointer or "The answer"
        if len(scores) > 1 and count >= _LOPSIDED_SHARE * len(entries):
            yield f"{name} was {favourite} for {count} of {len(entries)} inputs. If that is true, do not use this."
        if len(scores) > 1 and len(entries) < (enough := max(_FEW_ROWS, len(scores))):
            yield f"{name} has {len(scores)} candidates, and {len(entries)} inputs are few. Give {enough} or more."
