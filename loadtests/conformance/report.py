"""The rows of the table, each with a cell for every contender."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from loadtests.conformance.replay import Outcome

Outcomes = dict[str, list[Outcome]]
Row = tuple[str, list[str]]


def file_rows(bench: Outcomes) -> Iterator[Row]:
    tried = _count(bench, lambda outcome: outcome.failure != "skipped")
    passed = _count(bench, lambda outcome: outcome.passed)
    yield "Files tried", [f"{n:,}" for n in tried]
    yield "Files passing", [f"{n / max(total, 1):.1%}" for n, total in zip(passed, tried, strict=True)]
    yield _row("Files refused", bench, lambda outcome: outcome.failure == "refused")
    yield _row("Files with a valid instance rejected", bench, lambda outcome: outcome.valid_rejected > 0)
    yield _row("Files timed out", bench, lambda outcome: outcome.failure == "timed out")
    yield _row("Invalid instances accepted", bench, lambda outcome: outcome.invalid_accepted)


def conformance_rows(bench: Outcomes, suite: Outcomes) -> Iterator[Row]:
    yield from file_rows(bench)
    yield _row("Invalid instances accepted, Test Suite", suite, lambda outcome: outcome.invalid_accepted)
    yield _row(f"Test Suite groups passing, of {len(suite['strictserve']):,}", suite, lambda outcome: outcome.passed)
    yield _row("Crashes, both sets", _joined(bench, suite), lambda outcome: outcome.failure == "crashed")


def layout_rows(bench: Outcomes) -> Iterator[Row]:
    yield _row("Crashes", bench, lambda outcome: outcome.failure == "crashed")
    masks = [np.concatenate([np.array(outcome.mask_times) for outcome in own]) * 1e6 for own in bench.values()]
    yield "Mask µs, mean", [f"{times.mean():,.0f}" for times in masks]
    yield "Mask µs, p99", [f"{np.percentile(times, 99):,.0f}" for times in masks]


def walk_rows(walks: dict[str, Counter[str]]) -> Iterator[Row]:
    yield "Random walks", [f"{own.total() - own['skipped']:,}" for own in walks.values()]
    for ending in ("invalid", "stuck", "unfinished", "unjudged"):
        yield f"Walks {ending}", [f"{own[ending]:,}" for own in walks.values()]


def timing_rows(bench: Outcomes) -> Iterator[Row]:
    """On the files that both we and llguidance pass. xgrammar's are from those of them that it compiled."""
    shared = [
        ours.passed and theirs.passed for ours, theirs in zip(bench["strictserve"], bench["llguidance"], strict=True)
    ]
    figures = {}
    for name, outcomes in bench.items():
        timed = [outcome for outcome, both in zip(outcomes, shared, strict=True) if both and not outcome.failure]
        compiles = np.array([outcome.compile_time for outcome in timed] or [np.nan]) * 1e3
        masks = np.concatenate([np.array(outcome.mask_times) for outcome in timed] or [compiles]) * 1e6
        advances = sum(outcome.advance_time for outcome in timed) * 1e6 / masks.size
        figures[name] = {
            f"Compile ms, p50 ({sum(shared):,} files)": np.percentile(compiles, 50),
            "Compile ms, p99": np.percentile(compiles, 99),
            "Mask µs, mean": masks.mean(),
            "Mask µs, p99": np.percentile(masks, 99),
            "Advance µs, mean": advances,
        }
    for label, base in figures["llguidance"].items():
        yield label, [f"{own[label]:,.1f} ({own[label] / base:.2f}x)" for own in figures.values()]


def table(names: list[str], rows: list[Row]) -> str:
    lines = [["Measure", *names], ["---"] * (1 + len(names)), *([label, *cells] for label, cells in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _joined(first: Outcomes, second: Outcomes) -> Outcomes:
    return {name: first[name] + second[name] for name in first}


def _count(outcomes: Outcomes, measure: Callable[[Outcome], int]) -> list[int]:
    return [sum(map(measure, own)) for own in outcomes.values()]


def _row(label: str, outcomes: Outcomes, measure: Callable[[Outcome], int]) -> Row:
    return label, [f"{n:,}" for n in _count(outcomes, measure)]
