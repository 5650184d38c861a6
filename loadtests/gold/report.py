"""Scores the saved answers. Contenders are compared only on the cases that all of them have answered."""

from collections.abc import Iterator, Mapping, Sequence

from loadtests.gold import tools
from loadtests.gold.products import Category
from loadtests.gold.saved import Json, SavedRun
from loadtests.report import table
from strictserve.features.evaluation import scores
from strictserve.features.evaluation.baselines import dictionary_answers
from strictserve.features.evaluation.scores import Tally, values_of
from strictserve.features.examples.known_values import KnownValues


def tool_lines(cases: Sequence[Json], ours: SavedRun, stock: SavedRun) -> Iterator[str]:
    if not (cases := [case for case in cases if case["id"] in ours.answers and case["id"] in stock.answers]):
        return
    right = [{case["id"]: tools.is_right(case, run.answers[case["id"]]) for case in cases} for run in (ours, stock)]
    rows = []
    for kind in [*dict.fromkeys(case["kind"] for case in cases), "all"]:
        hits = [[side[case["id"]] for case in cases if kind in (case["kind"], "all")] for side in right]
        difference = scores.hits_difference(*hits)
        alone = f"{difference['only_first']} and {difference['only_second']} (p = {difference['p_value']:.2f})"
        rows.append([kind, str(len(hits[0])), *map(_hits, hits), alone])
    yield table(["Tool calls", "Cases", "strictserve", "Stock vLLM", "Right in one alone"], rows)

    def prompt_tokens(case: Json) -> set[int]:
        return {run.answers[case["id"]]["prompt_tokens"] for run in (ours, stock)}

    yield f"Prompts of different lengths: {sum(len(prompt_tokens(case)) > 1 for case in cases)}."
    for case in (case for case in cases if right[0][case["id"]] != right[1][case["id"]]):
        answers = "".join(f"\n  {name}: {run.answers[case['id']]}" for name, run in (("ours", ours), ("stock", stock)))
        yield f"{case['id']}: only {'ours' if right[0][case['id']] else 'stock'} is right.{answers}"


def product_lines(categories: Sequence[Category], runs: Mapping[str, SavedRun]) -> Iterator[str]:
    """Each contender is scored on its own cases, and compared with another on those that both have."""
    labels = {case_id: values_of(case["value"]) for each in categories for case_id, case in each.cases.items()}
    answers = {"dictionary": _dictionary(categories), "known values": _known_values(categories)}
    for name, run in runs.items():
        if answered := {case_id: values_of(run.answers[case_id]) for case_id in labels if case_id in run.answers}:
            answers[name] = answered

    def tallies(name: str, case_ids: Sequence[str]) -> list[Tally]:
        return scores.tallies([answers[name][each] for each in case_ids], [labels[each] for each in case_ids])

    def lead(name: str, other: str) -> str:
        if name == other or not (shared := [each for each in answers[name] if each in answers[other]]):
            return ""
        found = scores.f1_difference(tallies(name, shared), tallies(other, shared))
        low, high = found["interval"]
        return f"{100 * found['difference']:+.1f} ({100 * low:+.1f} to {100 * high:+.1f}), {len(shared)} cases"

    rivals, rows = [name for name in answers if name != "ours-nearest"], []
    for name, answered in answers.items():
        own = tallies(name, list(answered))
        rates, (low, high) = scores.rates(own), scores.f1_interval(own)
        shares = [f"{100 * (rates[rate] or 0):.1f}" for rate in ("precision", "recall")]
        f1 = f"{100 * rates['f1']:.1f} ({100 * low:.1f} to {100 * high:.1f})"
        rows.append([name, str(len(own)), *shares, f1, *(lead(name, rival) for rival in rivals)])
    yield table(["Products", "Cases", "Precision", "Recall", "F1", *(f"Over {rival}" for rival in rivals)], rows)


def cost_table(runs: Mapping[str, SavedRun]) -> str:
    meters = {"passes": "Passes", "worker_seconds": "Processor seconds in the model's process"}
    meters |= {"processor_seconds": "In all processes", "seconds": "By the clock"}
    rows = [
        [name, f"{run.cost['cases']}", *(f"{run.cost[meter] / run.cost['cases']:.2f}" for meter in meters)]
        for name, run in runs.items()
        if run.cost["cases"]
    ]
    return table(["For each case", "Cases", *meters.values()], rows)


def _dictionary(categories: Sequence[Category]) -> dict[str, scores.Values]:
    answers: dict[str, scores.Values] = {}
    for category in categories:
        known_rows = [(row["input"], row["value"]) for row in category.labelled]
        found = dictionary_answers(known_rows, [case["input"] for case in category.cases.values()])
        answers |= zip(category.cases, found or (), strict=True)
    return answers


def _known_values(categories: Sequence[Category]) -> dict[str, scores.Values]:
    """The hints that nearest examples come with, taken as answers. This is a stronger baseline than the dictionary."""
    answers = {}
    for category in categories:
        known = KnownValues([(row["input"], row["value"]) for row in category.labelled])
        for case_id, case in category.cases.items():
            text = case["input"]
            answers[case_id] = values_of({field[1:]: text[start:end] for start, end, field in known.find(text)})
    return answers


def _hits(hits: Sequence[bool]) -> str:
    low, high = scores.share_interval(sum(hits), len(hits))
    return f"{sum(hits)} ({low:.0%} to {high:.0%})"
