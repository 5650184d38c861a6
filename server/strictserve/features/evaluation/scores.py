"""Precision, recall and F1 of answers, how sure they are, and whether two sets of answers really differ."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from strictserve.core.pointers import field_of, scalars, stripped
from strictserve.features.scoring.values import comparable

Json = dict[str, Any]
Values = Counter[tuple[str, str]]
"""An answer or a label: how often it has each value, as JSON text, in each field. It holds no null."""

NULL = "null"

_DRAWS = 5000
_MOST_CONFUSED = 10
_MAX_CLASSES = 100


class Tally(NamedTuple):
    right: int
    answered: int
    labelled: int


def field_name(pointer: str) -> str:
    """The items of a list belong to the list's own field, whatever their order."""
    return field_of(pointer).removesuffix("/*")


def values_of(answer: Any) -> Values:
    stated = ((pointer, value) for pointer, value in scalars(stripped(answer)) if value is not None and value != "")
    return Counter((field_name(pointer), comparable(value)) for pointer, value in stated)


def tallies(answers: Sequence[Values], labels: Sequence[Values]) -> list[Tally]:
    pairs = zip(answers, labels, strict=True)
    return [Tally((answer & label).total(), answer.total(), label.total()) for answer, label in pairs]


def rates(rows: Iterable[Tally]) -> Json:
    """A rate is None where it would be a share of nothing."""
    right, answered, labelled = map(sum, zip(Tally(0, 0, 0), *rows, strict=True))
    return {
        "precision": right / answered if answered else None,
        "recall": right / labelled if labelled else None,
        "f1": 2 * right / (answered + labelled) if answered + labelled else 1.0,
    }


def rates_by_field(answers: Sequence[Values], labels: Sequence[Values]) -> dict[str, Json]:
    right, answered, labelled = Counter[str](), Counter[str](), Counter[str]()
    for answer, label in zip(answers, labels, strict=True):
        for counts, values in ((right, answer & label), (answered, answer), (labelled, label)):
            counts.update(field for field, _ in values.elements())
    fields = {field: Tally(right[field], answered[field], labelled[field]) for field in labelled + answered}
    return {field: rates([tally]) | tally._asdict() for field, tally in fields.items()}


def f1_interval(rows: Sequence[Tally]) -> list[float]:
    """The 95% interval from resampling the rows. Rows with the same tally are drawn together, for speed."""
    kinds, counts = np.unique(np.array(rows), axis=0, return_counts=True)
    drawn = np.random.default_rng(0).multinomial(len(rows), counts / len(rows), _DRAWS) @ kinds
    return [float(each) for each in np.quantile(_f1(drawn), [0.025, 0.975])]


def share_interval(hits: int, rows: int) -> list[float]:
    """Wilson's 95% interval."""
    return [float(each) for each in binomtest(hits, rows).proportion_ci(method="wilson")]


def f1_difference(first: Sequence[Tally], second: Sequence[Tally]) -> Json:
    """The first's F1 minus the second's, on the same rows, with its 95% interval.

    `p_value` is the chance of so large a difference if each row's two answers were swapped at random.
    """
    kinds, counts = np.unique(np.hstack([np.array(first), np.array(second)]), axis=0, return_counts=True)
    ones, others, random = kinds[:, :3], kinds[:, 3:], np.random.default_rng(0)
    difference = float(_f1(counts @ ones) - _f1(counts @ others))
    drawn = random.multinomial(len(first), counts / len(first), _DRAWS)
    interval = np.quantile(_f1(drawn @ ones) - _f1(drawn @ others), [0.025, 0.975])
    moved = random.binomial(counts, 0.5, (_DRAWS, len(counts))) @ (others - ones)
    by_chance = np.abs(_f1(counts @ ones + moved) - _f1(counts @ others - moved))
    p_value = (1 + int((by_chance >= abs(difference) - 1e-12).sum())) / (1 + _DRAWS)
    return {"difference": difference, "interval": interval.tolist(), "p_value": p_value}


def hits_difference(first: Sequence[bool], second: Sequence[bool]) -> Json:
    """McNemar's exact test, which looks only at the rows that one side alone has right."""
    outcomes = Counter(zip(first, second, strict=True))
    only_first, only_second = outcomes[True, False], outcomes[False, True]
    p_value = float(binomtest(only_first, only_first + only_second).pvalue) if only_first + only_second else 1.0
    return {"only_first": only_first, "only_second": only_second, "p_value": p_value}


def mistakes(answer: Values, label: Values) -> list[tuple[str, str, str]]:
    """Each is a field, the label's value and the answer's. A value that has no counterpart stands beside null."""
    missed, invented = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for by_field, values in ((missed, label - answer), (invented, answer - label)):
        for field, value in values.elements():
            by_field[field].append(value)
    fields = dict.fromkeys([*missed, *invented])
    return [(field, *pair) for field in fields for pair in zip_longest(missed[field], invented[field], fillvalue=NULL)]


def most_confused(all_mistakes: Iterable[tuple[str, str, str]]) -> list[Json]:
    return [
        {"field": field, "label": json.loads(label), "answer": json.loads(answer), "count": count}
        for (field, label, answer), count in Counter(all_mistakes).most_common(_MOST_CONFUSED)
    ]


def class_recalls(outcomes: Iterable[tuple[str, bool]]) -> list[Json]:
    """Each outcome is a label, as JSON text, and whether it was found. The commonest class comes first."""
    labelled, found = Counter[str](), Counter[str]()
    for label, is_found in outcomes:
        labelled[label] += 1
        found[label] += is_found
    return [
        {"value": json.loads(label), "labelled": count, "recall": found[label] / count}
        for label, count in labelled.most_common()
    ]


def are_classes(labels: Sequence[str]) -> bool:
    """Whether a field's labels are a few that repeat, and not free values."""
    return 1 < len(set(labels)) <= min(_MAX_CLASSES, len(labels) / 2)


def _f1(totals: NDArray[Any]) -> NDArray[np.float64]:
    """The last axis holds a tally's three counts."""
    values = totals[..., 1] + totals[..., 2]
    return np.where(values > 0, 2 * totals[..., 0] / np.maximum(values, 1), 1.0)
