"""The table, the ratios and the plot of one comparison."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from loadtests.contenders import LLAMA, NGRAM, NO_DRAFTS, OURS, STOCK
from loadtests.driver import Outcome

Key = tuple[str, int, str]
"""Workload, concurrency, server."""


@dataclass
class Tally:
    """One server on one workload at one concurrency, over all rounds."""

    outcomes: list[Outcome] = field(default_factory=list)
    seconds: float = 0
    counters: Counter[str] = field(default_factory=Counter)
    memory_bytes: int = 0

    def documents_a_second(self) -> float:
        return sum(outcome.value() is not None for outcome in self.outcomes) / self.seconds

    def answers_a_second(self) -> float:
        return len(self.outcomes) / self.seconds

    def tokens_a_second(self) -> float:
        return sum(outcome.tokens for outcome in self.outcomes) / self.seconds

    def passes_a_document(self) -> float:
        return self.counters["passes"] / len(self.outcomes)

    def documents_a_pass(self) -> float:
        return len(self.outcomes) / self.counters["passes"]


@dataclass(frozen=True)
class Ratio:
    title: str
    measure: Callable[[Tally], float]
    workload: str
    rivals: tuple[str, ...]
    """The best of those that ran counts."""
    rival_workload: str | None = None


_PASSES, _DOCUMENTS, _TOKENS = Tally.documents_a_pass, Tally.documents_a_second, Tally.tokens_a_second
# On real text some of stock's answers are invalid, and counting those against it would flatter our speed.
_ANSWERS = Tally.answers_a_second
_EITHER = (STOCK, NGRAM)
RATIOS = (
    Ratio("Letter: fewer forward passes than the better stock setting", _PASSES, "letter", _EITHER),
    Ratio("Call: fewer forward passes than the better stock setting", _PASSES, "call", _EITHER),
    Ratio("Letter: documents/s over the better stock setting", _DOCUMENTS, "letter", _EITHER),
    Ratio("Call: documents/s over the better stock setting", _DOCUMENTS, "call", _EITHER),
    Ratio("Flat: fewer forward passes than stock vLLM", _PASSES, "flat", (STOCK,)),
    Ratio("Nested: fewer forward passes than stock vLLM", _PASSES, "nested", (STOCK,)),
    Ratio("Flat: documents/s over stock vLLM", _DOCUMENTS, "flat", (STOCK,)),
    Ratio("Nested: documents/s over stock vLLM", _DOCUMENTS, "nested", (STOCK,)),
    Ratio("A new schema each time: documents/s over stock vLLM", _DOCUMENTS, "fresh", (STOCK,)),
    Ratio("Product titles: answers/s over the best stock setting that ran", _ANSWERS, "products", _EITHER),
    Ratio("Public tool calls: answers/s over the best stock setting that ran", _ANSWERS, "bfcl", _EITHER),
    Ratio("Letter with an adapter: documents/s over --no-drafts", _DOCUMENTS, "adapter", (NO_DRAFTS,)),
    Ratio("Prose in JSON: tokens/s over --no-drafts", _TOKENS, "prose", (NO_DRAFTS,)),
    Ratio("No constraint: tokens/s over --no-drafts", _TOKENS, "free", (NO_DRAFTS,)),
    Ratio("Prose in JSON: tokens/s over our unconstrained", _TOKENS, "prose", (OURS,), "free"),
    Ratio("No constraint: tokens/s over stock vLLM", _TOKENS, "free", (STOCK,)),
    Ratio("Flat: documents/s over llama-server", _DOCUMENTS, "flat", (LLAMA,)),
)


def markdown(tallies: dict[Key, Tally], hourly_price: float, prompt_tokens_a_second: float | None = None) -> str:
    limits = [_limits(tallies, prompt_tokens_a_second)] if prompt_tokens_a_second else []
    return "\n\n".join([_figures(tallies, hourly_price), _ratios(tallies), *limits, _totals(tallies)]) + "\n"


def _figures(tallies: dict[Key, Tally], hourly_price: float) -> str:
    rows = []
    for (workload, concurrency, server), tally in tallies.items():
        documents, tokens = tally.documents_a_second(), tally.tokens_a_second()
        p50, p99 = np.percentile([outcome.seconds for outcome in tally.outcomes], [50, 99])
        first_token = np.median([outcome.first_token_seconds for outcome in tally.outcomes])
        valid = f"{round(documents * tally.seconds)}/{len(tally.outcomes)}"
        rows.append(
            [
                *(workload, str(concurrency), server),
                *((valid, f"{documents:.2f}") if documents else ("-", "-")),
                f"{tokens:.1f}",
                f"{tally.passes_a_document():.1f}" if tally.counters["passes"] else "-",
                f"{tally.counters['accepted']:.0f}/{drafted:.0f}" if (drafted := tally.counters["drafted"]) else "-",
                *(f"{seconds:.2f}" for seconds in (first_token, p50, p99)),
                f"{hourly_price / 3600 / tokens * 1e6:.2f}" if tokens else "-",
                f"{hourly_price / 3600 / documents * 1e3:.3f}" if documents else "-",
            ]
        )
    header = ["Workload", "At a time", "Server", "Valid", "Documents/s", "Tokens/s", "Passes a request"]
    header += ["Accepted/drafted"]
    return table([*header, "First token, s", "p50, s", "p99, s", "Cost/M tokens", "Cost/k documents"], rows)


def _ratios(tallies: dict[Key, Tally]) -> str:
    rows = []
    for ratio in RATIOS:
        for concurrency in sorted({key[1] for key in tallies}):
            ours = tallies.get((ratio.workload, concurrency, OURS))
            keys = [(ratio.rival_workload or ratio.workload, concurrency, rival) for rival in ratio.rivals]
            rivals = [tallies[key] for key in keys if key in tallies]
            by_passes = ratio.measure is Tally.documents_a_pass
            if ours is None or not rivals:
                continue
            if by_passes and not (concurrency == 1 and all(rival.counters["passes"] for rival in rivals)):
                continue
            best = max(map(ratio.measure, rivals))
            value = ratio.measure(ours) / best if best else float("inf")
            rows.append([ratio.title, str(concurrency), f"{value:.2f}x", str(len(ours.outcomes))])
    return table(["Ratio", "At a time", "Measured", "Requests"], rows)


def _limits(tallies: dict[Key, Tally], prompt_tokens_a_second: float) -> str:
    """No draft saves a token's arithmetic, so at best an answer's tokens are computed as quickly as a prompt's."""
    rows = []
    for (workload, concurrency, server), ours in tallies.items():
        stock = tallies.get((workload, concurrency, STOCK))
        if server == OURS and stock and concurrency > 1:
            prompt = np.mean([outcome.computed_prompt_tokens for outcome in ours.outcomes])
            answer = np.mean([outcome.tokens for outcome in ours.outcomes])
            limit = prompt_tokens_a_second / (prompt + answer)
            shares = f"{ours.answers_a_second() / limit:.0%}", f"{limit / stock.answers_a_second():.2f}x"
            rows.append([workload, str(concurrency), f"{prompt:.0f} + {answer:.0f}", f"{limit:.2f}", *shares])
    header = ["Workload", "At a time", "Tokens to compute, prompt + answer"]
    header += [f"Limit at {prompt_tokens_a_second:.0f} tokens/s, answers/s", "We reach", "The limit over stock vLLM"]
    return table(header, rows)


def _totals(tallies: dict[Key, Tally]) -> str:
    rows = []
    stock_memory = max((tally.memory_bytes for key, tally in tallies.items() if key[2] == STOCK), default=0)
    for server in dict.fromkeys(key[2] for key in tallies):
        own = [tally for key, tally in tallies.items() if key[2] == server]
        judged = [fields for tally in own for outcome in tally.outcomes if (fields := outcome.fields_right())]
        masks, late = (sum(tally.counters[name] for tally in own) for name in ("masks", "late_masks"))
        memory = max(tally.memory_bytes for tally in own)
        rows.append(
            [
                server,
                f"{np.mean(np.concatenate(judged)):.1%} in {len(judged)} documents" if judged else "-",
                f"{memory / 2**30:.2f}" if memory else "-",
                f"{memory / stock_memory:.2f}x" if memory and stock_memory else "-",
                f"{1 - late / masks:.2%} of {masks:.0f}" if masks else "-",
            ]
        )
    return table(
        ["Server", "Fields right", "Peak memory, GiB", "Over stock vLLM", "Masks ready before their pass ended"], rows
    )


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def plot(tallies: dict[Key, Tally], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    workloads, concurrencies, servers = (list(dict.fromkeys(column)) for column in zip(*tallies, strict=True))
    figure = Figure(figsize=(max(6, 2.6 * len(workloads)), 3.6), layout="constrained")
    for axes, workload in zip(figure.subplots(1, len(workloads), squeeze=False)[0], workloads, strict=True):
        has_documents = any(tally.documents_a_second() for key, tally in tallies.items() if key[0] == workload)
        measure = Tally.documents_a_second if has_documents else Tally.tokens_a_second
        width = 0.8 / len(servers)
        for place, server in enumerate(servers):
            groups = [index for index, each in enumerate(concurrencies) if (workload, each, server) in tallies]
            heights = [measure(tallies[workload, concurrencies[index], server]) for index in groups]
            centres = np.array(groups) + (place + 0.5) * width - 0.4
            axes.bar_label(axes.bar(centres, heights, width, color=f"C{place}"), fmt="%.3g", fontsize=7)
        axes.set_xticks(range(len(concurrencies)), [f"{each} at a time" for each in concurrencies])
        axes.set(title=workload, ylabel="valid documents/s" if has_documents else "tokens/s")
    keys = [Patch(color=f"C{place}", label=server) for place, server in enumerate(servers)]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(servers))
    figure.savefig(path, dpi=110)
