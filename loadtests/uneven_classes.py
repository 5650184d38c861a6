"""Measures calibration without labels, where the classes are even and where one of them has 80% of the inputs.

    python -m loadtests.uneven_classes DATA --model ibm-granite/granite-4.0-350m

Each row is scored once and kept on disk. A calibration is made from 100 rows that are drawn, with replacement, from
half of a task's rows. Its accuracy is that on the other half, with each class weighted by its share.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean

import numpy as np

from loadtests.confidence import Client, Dataset, Json, banking, fit, under
from loadtests.gold.products import read_categories
from loadtests.report import table
from loadtests.slots import read_tasks
from strictserve.core.calibration import Calibration, Correction
from strictserve.core.settings import DEFAULT_MODEL
from strictserve.features.scoring.values import as_text
from tests.support.servers import unwind_on_sigterm

_COMMON_SHARE = 0.8
_SAMPLE_ROWS = 100
_DRAWS = 100
_REQUESTS = {
    "snips-BookRestaurant": "restaurant",
    "snips-PlayMusic": "music",
    "snips-GetWeather": "weather",
    "snips-RateBook": "book_rating",
}


def datasets(folder: Path, each_class: int) -> Iterator[Dataset]:
    yield banking(folder, intents=20, most=None)
    titles = {
        category.name.lower(): [case["input"] for case in category.cases.values()]
        for category in read_categories(folder / "products.jsonl.gz", each_class)
    }
    yield _classes("products", "Say what kind of product this is.", titles)
    texts = {
        task.name: [case["text"] for case in task.cases] for task in read_tasks(folder / "slots.jsonl", each_class)
    }
    requests = {label: texts[name] for name, label in _REQUESTS.items()}
    yield _classes("requests", "Classify the user's request by its topic.", requests)
    bookings = {"restaurant": texts["snips-BookRestaurant"], "hotel": texts["nlupp-hotels"]}
    yield _classes("bookings", "Which desk should get this customer's message?", bookings)


def _classes(name: str, instructions: str, texts: dict[str, list[str]]) -> Dataset:
    schema = {"type": "object", "properties": {"intent": {"enum": list(texts)}}, "required": ["intent"]}
    # The classes take turns, so that a larger sample starts with a smaller one's saved answers.
    rows = [pair for turn in zip(*texts.values(), strict=False) for pair in zip(turn, texts, strict=True)]
    fields = {"schema": schema, "instructions": instructions, "score_fields": True}
    return Dataset(name, fields, [text for text, _ in rows], [{"intent": label} for _, label in rows])


def accuracies(data: Dataset, entries: Sequence[Json], blanks: Mapping[str, Json], is_even: bool) -> dict[str, float]:
    """Each method's mean over the draws, in which the classes take turns to be the common one."""
    classes, truth = np.unique([label["intent"] for label in data.labels], return_inverse=True)
    random, found = np.random.default_rng(0), defaultdict(list)
    for draw in range(_DRAWS):
        shares = np.full(len(classes), 1 / len(classes) if is_even else (1 - _COMMON_SHARE) / (len(classes) - 1))
        shares[draw % len(classes)] += 1 - shares.sum()
        halves = [np.array_split(random.permutation(np.flatnonzero(truth == each)), 2) for each in range(len(classes))]
        made, held_out = (np.concatenate(half) for half in zip(*halves, strict=True))
        chances, weights = (shares[truth[rows]] / np.bincount(truth[rows])[truth[rows]] for rows in (made, held_out))
        sample, no_labels = (
            [entries[row] for row in random.choice(made, _SAMPLE_ROWS, p=chances)],
            [None] * _SAMPLE_ROWS,
        )
        stated = {"/intent": dict(zip(classes.tolist(), shares.tolist(), strict=True))}
        default = fit(sample, no_labels, blanks)
        calibrations = {"No calibration": None, "The sample's mean": _by_sample_mean(default, sample), "Ours": default}
        calibrations["With class_shares"] = fit(sample, no_labels, blanks, class_shares=stated)
        for name, calibration in calibrations.items():
            right = [under(calibration, entries[row])["value"] == data.labels[row] for row in held_out]
            found[name].append(float(weights @ right))
    return {name: fmean(each) for name, each in found.items()}


def _by_sample_mean(calibration: Calibration, sample: Sequence[Json]) -> Calibration:
    """Batch Calibration (arXiv 2309.17249), which takes the classes to be even."""
    offsets: defaultdict[str, float] = defaultdict(float)
    for score in (score for entry in sample for score in entry["field_scores"]["/intent"]):
        offsets[as_text(score["value"])] -= float(np.log(score["probability"])) / len(sample)
    return calibration.model_copy(update={"corrections": {"/intent": Correction(offsets=offsets)}})


def report(scored: Sequence[tuple[Dataset, Sequence[Json], Mapping[str, Json]]]) -> str:
    pairs = [[accuracies(*each, is_even) for is_even in (True, False)] for each in scored]
    names = list(pairs[0][0])
    means = [{name: fmean(pair[side][name] for pair in pairs) for name in names} for side in (0, 1)]
    titles = [f"{data.name}, {len(data.inputs)} rows" for data, _, _ in scored]
    rows = [
        [title, *(f"{even[name]:.0%}, {uneven[name]:.0%}" for name in names)]
        for title, (even, uneven) in zip([*titles, "Mean"], [*pairs, means], strict=True)
    ]
    even_gain, uneven_gain = (side["Ours"] - side["No calibration"] for side in means)
    gains = f"Ours gains {100 * even_gain:.1f} points on even classes, and {100 * uneven_gain:.1f} on uneven ones."
    return f"{table(['Right on even classes, and on uneven ones', *names], rows)}\n\n{gains}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with banking77.csv, products.jsonl.gz and slots.jsonl")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--scores", type=Path, default=Path("build/confidence"), help="where the answers are kept")
    parser.add_argument("--rows", type=int, default=15, help="of each class. Banking77's file has four")
    options = parser.parse_args()
    options.scores.mkdir(parents=True, exist_ok=True)
    unwind_on_sigterm()
    with ExitStack() as stack:
        client = Client(options.model, options.scores, stack)
        scored = [(data, client.entries(data), client.blanks(data)) for data in datasets(options.data, options.rows)]
    print(report(scored))


if __name__ == "__main__":
    main()
