"""What a calibration is worth, in figures and in sentences. Every figure after it is from held-out rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from strictserve.core.calibration import Calibration
from strictserve.core.pointers import field_of
from strictserve.features.calibration.labels import Judged, label_key
from strictserve.features.calibration.threshold import fewest_rows, rows_needed, sweep
from strictserve.features.evaluation.scores import are_classes, class_recalls, most_confused
from strictserve.features.scoring.values import as_text

Json = dict[str, Any]

_BINS = 10
_CURVE_POINTS = 50
_FEW_ROWS = 30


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
    inputs: int,
    before: Rows,
    after: Rows,
    failures: Mapping[int, str],
) -> Json:
    labelled = len(after.is_right)
    report: Json = {"inputs": inputs, "labelled": labelled}
    report["failures"] = [{"index": index, "message": message} for index, message in failures.items()]
    report["fields"] = {pointer: {"method": method} for pointer, method in methods.items()}
    if labelled:
        stages = {"before": before, "after": after}
        for name, measure in (("accuracy", accuracy), ("calibration_error", calibration_error)):
            report[name] = {stage: measure(rows.values) for stage, rows in stages.items()}
        report["row_accuracy"] = {stage: float(rows.is_right.mean()) for stage, rows in stages.items()}
        fields_before, fields_after = _by_field(before), _by_field(after)
        report["baseline"] = sum(map(_commonest_count, fields_after.values())) / max(1, len(after.values))
        for field, values in fields_after.items():
            about = report["fields"].setdefault(field, {"method": "logistic" if calibration.curves else "none"})
            about |= _field_figures(fields_before[field], values)
        report["reliability"] = {stage: reliability(rows.values) for stage, rows in stages.items()}
        report["precision_curve"] = {stage: _precision_curve(rows) for stage, rows in stages.items()}
        report["confused"] = _confused(after)
    if labelled and calibration.precision is not None:
        report["review"] = _review(calibration, after)
    unwritten = {field_of(pointer) for pointer, _ in after.unwritten}
    never_written = sorted(unwritten - {field_of(each.pointer) for each in after.values})
    warnings = list(_warnings(report, calibration, after))
    if never_written:
        warnings.append(f"Labels have {', '.join(never_written)}, and no answer does, so those rows count as wrong.")
    return {"summary": list(_summary(report)), "warnings": warnings, **report}


def _by_field(rows: Rows) -> defaultdict[str, list[Judged]]:
    fields = defaultdict[str, list[Judged]](list)
    for each in rows.values:
        fields[field_of(each.pointer)].append(each)
    return fields


def _commonest_count(values: Sequence[Judged]) -> int:
    """How many of a field's values would be right if each were the field's commonest label."""
    return max(Counter(label_key(each.label) for each in values).values())


def _field_figures(before: Sequence[Judged], after: Sequence[Judged]) -> Json:
    figures: Json = {"accuracy": {"before": accuracy(before), "after": accuracy(after)}}
    figures["baseline"] = _commonest_count(after) / len(after)
    if after[0].is_scored or are_classes([label_key(each.label) for each in after]):
        earlier, later = (
            class_recalls((label_key(each.label), each.is_right) for each in values) for values in (before, after)
        )
        recalls = {as_text(each["value"]): each["recall"] for each in earlier}
        figures["classes"] = [
            each | {"recall": {"before": recalls.get(as_text(each["value"])), "after": each["recall"]}}
            for each in later
        ]
    return figures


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
    return most_confused((field_of(pointer), label_key(label), as_text(value)) for pointer, label, value in wrong)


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
        yield "The model's bias towards some values of each closed field was measured, and is removed."
        yield "Without labels, accuracy and calibration error cannot be measured."
        return
    yield f"Cross-validated on {report['labelled']} labelled rows of {report['inputs']}."
    yield "Values right: {before:.1%} before, {after:.1%} after.".format(**report["accuracy"])
    yield f"The baseline, which always answers the commonest label, gets {report['baseline']:.1%}."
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


def _warnings(report: Json, calibration: Calibration, after: Rows) -> Iterator[str]:
    if failures := report["failures"]:
        yield f"Inputs that failed and were left out: {len(failures)}. The first: {failures[0]['message']}"
    if fields := calibration.unlabelled_fields:
        yield (
            f"No label has {', '.join(fields)}, so the figures and the review leave that out. If null is right there, "
            "write it in a label."
        )
    if not report["labelled"]:
        if any(field["method"] == "bias" for field in report["fields"].values()):
            yield "The corrected model does not know which values are common. If you do, give class_shares."
        return
    if report["labelled"] < _FEW_ROWS:
        yield f"Figures from {report['labelled']} labelled rows are rough. Label {_FEW_ROWS} or more."
    if not (calibration.corrections or calibration.curves):
        yield "No fit beat the model's own probabilities on held-out rows, so they are left as they are."
    for field, values in _by_field(after).items():
        about, name = report["fields"][field], field or "The answer"
        if len(about.get("classes", ())) < 2:
            continue
        if len({label_key(each.value) for each in values}) == 1:
            yield f"{name} is always answered {as_text(values[0].value)}, so no other class is ever found."
        elif about["accuracy"]["after"] <= about["baseline"]:
            yield f"{name} is right no more often than its commonest label alone would be. See each class's recall."
