"""How good one or two sets of answers are, in figures and in sentences."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from strictserve.core.pointers import is_within
from strictserve.features.evaluation import scores
from strictserve.features.evaluation.baselines import commonest_answer, dictionary_answers
from strictserve.features.evaluation.scores import Json, Values, values_of

BASELINE_NAMES = {"commonest_label": "The commonest label", "dictionary": "A dictionary of the labelled values"}

_SIGNIFICANCE = 0.05
_FEW_ROWS = 30


class Answers(NamedTuple):
    name: str
    values: Sequence[Any]
    """One for each label."""
    failed: frozenset[int] = frozenset()
    """The rows that got an error, which count as wrong."""


@dataclass(frozen=True)
class Labels:
    values: Sequence[Any]
    texts: Sequence[str] | None = None
    examples: Sequence[tuple[str, Any]] | None = None
    """The rows that the model learnt from. The dictionary learns from them too, or else from the other labels."""
    ignored_fields: Sequence[str] = ()


def evaluate(labels: Labels, first: Answers, second: Answers | None = None) -> Json:
    """The report has the first's figures at its top, and the second's under `other`."""

    def read(answers: Sequence[Any]) -> list[Values]:
        return [_without(values_of(answer), labels.ignored_fields) for answer in answers]

    gold, sides = read(labels.values), [first, second] if second else [first]
    answers = [read(side.values) for side in sides]
    hits = [_hits(values, gold, side.failed) for side, values in zip(sides, answers, strict=True)]
    report, *others = (
        {"results": side.name, "errors": len(side.failed)} | _figures(values, gold, side_hits)
        for side, values, side_hits in zip(sides, answers, hits, strict=True)
    )
    report |= {"rows": len(gold), "baselines": _baselines(labels, gold)}
    if others:
        f1 = scores.f1_difference(*(scores.tallies(values, gold) for values in answers))
        better = None if f1["difference"] == 0 else sides[f1["difference"] < 0].name
        comparison = {"better": better, "could_be_chance": f1["p_value"] >= _SIGNIFICANCE, "f1": f1}
        report |= {"other": others[0], "comparison": comparison | {"rows": scores.hits_difference(*hits)}}
    return {"summary": list(_summary(report)), "warnings": list(_warnings(report)), **report}


def sides_of(report: Json) -> list[Json]:
    return [report, report["other"]] if "other" in report else [report]


def _without(values: Values, fields: Sequence[str]) -> Values:
    names = [scores.field_name(field) for field in fields]
    return Counter({pair: n for pair, n in values.items() if not any(is_within(pair[0], name) for name in names)})


def _hits(answers: Sequence[Values], labels: Sequence[Values], failed: frozenset[int] = frozenset()) -> list[bool]:
    return [row not in failed and answers[row] == label for row, label in enumerate(labels)]


def _figures(answers: Sequence[Values], labels: Sequence[Values], hits: Sequence[bool]) -> Json:
    tallies, fields = scores.tallies(answers, labels), scores.rates_by_field(answers, labels)
    outcomes = defaultdict[str, list[tuple[str, bool]]](list)
    for answer, label in zip(answers, labels, strict=True):
        for field, value in label:
            outcomes[field].append((value, (field, value) in answer))
    for field, of_field in outcomes.items():
        if scores.are_classes([value for value, _ in of_field]):
            fields[field]["classes"] = scores.class_recalls(of_field)
    mistakes = (each for pair in zip(answers, labels, strict=True) for each in scores.mistakes(*pair))
    return scores.rates(tallies) | {
        "f1_interval": scores.f1_interval(tallies),
        "row_accuracy": sum(hits) / len(hits),
        "row_accuracy_interval": scores.share_interval(sum(hits), len(hits)),
        "fields": fields,
        "confused": scores.most_confused(mistakes),
    }


def _baselines(labels: Labels, gold: Sequence[Values]) -> Json:
    answers = {"commonest_label": [commonest_answer(gold)] * len(gold)}
    if labels.texts is not None:
        known_rows = labels.examples or list(zip(labels.texts, labels.values, strict=True))
        if found := dictionary_answers(known_rows, labels.texts):
            answers["dictionary"] = [_without(values, labels.ignored_fields) for values in found]
    return {
        name: scores.rates(scores.tallies(values, gold)) | {"row_accuracy": sum(_hits(values, gold)) / len(gold)}
        for name, values in answers.items()
    }


def _summary(report: Json) -> Iterator[str]:
    yield f"Labelled rows scored: {report['rows']:,}. The ranges in brackets are 95% intervals."
    for side in sides_of(report):
        f1 = "F1 {:.1%} ({:.1%} to {:.1%})".format(side["f1"], *side["f1_interval"])
        rows = "{:.1%} ({:.1%} to {:.1%})".format(side["row_accuracy"], *side["row_accuracy_interval"])
        yield f"{side['results']}: {f1}, and {rows} of rows wholly right."
    for name, each in report["baselines"].items():
        rows = f"{each['row_accuracy']:.1%} of rows wholly right"
        yield f"{BASELINE_NAMES[name]}, with no model: F1 {each['f1']:.1%}, and {rows}."
    if comparison := report.get("comparison"):
        yield _verdict(comparison)


def _verdict(comparison: Json) -> str:
    if comparison["better"] is None:
        return "The two have the same F1."
    points, p_value = 100 * abs(comparison["f1"]["difference"]), comparison["f1"]["p_value"]
    chance = "That could be chance" if comparison["could_be_chance"] else "That is unlikely to be chance"
    shown = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    return f"{comparison['better']} is better, by {points:.1f} points of F1. {chance} ({shown})."


def _warnings(report: Json) -> Iterator[str]:
    best = max(report["baselines"], key=lambda name: report["baselines"][name]["f1"])
    for side in sides_of(report):
        if side["f1"] <= report["baselines"][best]["f1"]:
            yield f"{side['results']} is no better than {BASELINE_NAMES[best].lower()}, which needs no model."
        if side["errors"]:
            yield f"Rows of {side['results']} that have an error, and count as wrong: {side['errors']:,}."
    if report["rows"] < _FEW_ROWS:
        yield f"Figures from so few labelled rows are rough. Label {_FEW_ROWS} or more."
