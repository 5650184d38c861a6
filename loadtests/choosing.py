"""Times the choice of an input's examples from a pool of 10,000, beside the prefill of the prompt that results.

    python -m loadtests.choosing products.jsonl.gz

Each example in the pool joins the start of one product title to the end of another. The prefill is that of plain
transformers in float32, without the system message, which the prefix cache would hold. Choosing is
timed by the processor, and the prefill by the clock, on all cores.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from random import Random
from statistics import fmean, quantiles

from loadtests.gold.products import EXAMPLES_SHOWN, read_categories
from loadtests.gold.saved import Json
from strictserve.core.limits import MAX_EXAMPLES_TO_CHOOSE_FROM
from strictserve.features.examples.pool import Example, NearestExamples
from tests.support.models import hide_media_packages

_PREFILLED_INPUTS = 3


def spliced(rows: Sequence[Json], count: int) -> list[Example]:
    random, examples = Random(0), []
    for _ in range(count):
        first, second = random.sample(rows, 2)
        start, end = first["input"].split(), second["input"].split()
        text = " ".join(start[: len(start) // 2] + end[len(end) // 2 :])
        values = first["value"] | second["value"]
        examples.append(Example(text, {name: value for name, value in values.items() if value in text}))
    return examples


def prefill_seconds(model_name: str, pool: NearestExamples, texts: Sequence[str]) -> float:
    hide_media_packages()
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_name)
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    times = []
    for text in texts:
        lesson = pool.lesson(text)
        tokens = tokenizer.encode("\n".join([*(turn["content"] for turn in lesson.turns), text + lesson.hint]))
        started = time.perf_counter()
        with torch.inference_mode():
            model(torch.tensor([tokens]), use_cache=False, logits_to_keep=1)
        times.append(time.perf_counter() - started)
    return fmean(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("products", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m", help="with '', no prefill is timed")
    options = parser.parse_args()
    categories = read_categories(options.products, each_category=50)
    examples = spliced([row for each in categories for row in each.labelled], MAX_EXAMPLES_TO_CHOOSE_FROM)
    texts = [case["input"] for each in categories for case in each.cases.values()]
    NearestExamples(examples[:1], EXAMPLES_SHOWN)  # The library's import is no part of the indexing.

    started = time.process_time()
    pool = NearestExamples(examples, EXAMPLES_SHOWN)
    print(f"Indexing {len(examples):,} examples, once: {time.process_time() - started:.2f} s")
    means = []
    for name, step in (("Choosing the examples", pool.nearest), ("With the known values and the turns", pool.lesson)):
        times = []
        for text in texts:
            started = time.process_time()
            step(text)
            times.append(time.process_time() - started)
        means.append(fmean(times))
        slow = quantiles(times, n=20)[-1]
        print(f"{name}, {len(texts)} inputs: mean {1000 * means[-1]:.2f} ms, 95th percentile {1000 * slow:.2f} ms")
    if options.model:
        prefill = prefill_seconds(options.model, pool, texts[:_PREFILLED_INPUTS])
        print(f"Prefill, {_PREFILLED_INPUTS} inputs: {prefill:.2f} s, of which the above is {means[-1] / prefill:.3%}")


if __name__ == "__main__":
    main()
