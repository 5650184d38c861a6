"""The scenario in which one of a request's masks is slow."""

import json
import time
from unittest.mock import patch
from weakref import WeakSet

from strictserve.core.generation import EngineRequest, FreeEnding, GrammarEnding, Prompt, Sampling
from strictserve_grammar import Matcher
from strictserve_grammar.base import deadline

PATTERN = "[a-z]{3,12}, and [a-z ]{10,30}"
SLOW_SECONDS = 0.25


def _with_a_slow_mask(number):
    """That mask takes so long each time that it is tried, in work that can be stopped."""
    fill, done = Matcher.fill, WeakSet()

    def slowly(matcher, out):
        if matcher.length >= number and matcher not in done:
            until = time.thread_time() + SLOW_SECONDS
            deadline.start()
            try:
                while time.thread_time() < until:
                    deadline.check()
            finally:
                deadline.stop()
            done.add(matcher)
        fill(matcher, out)

    return patch.object(Matcher, "fill", slowly)


def slow_masks(bench, prompt):
    greedy = Sampling(temperature=0, logprobs=20)
    job = EngineRequest(
        Prompt(prompt), 7, greedy, GrammarEnding(bench.compile(json.dumps(PATTERN), False, "regex").grammar)
    )
    free = EngineRequest(Prompt(prompt[:9]), 6, greedy, FreeEnding(ignore_eos=True))
    runs = {"quick": bench.run(job, drafts=False)}
    with _with_a_slow_mask(2):
        return runs | {"slow": bench.run(free, job, drafts=False), "drafted": bench.run(free, job)}
