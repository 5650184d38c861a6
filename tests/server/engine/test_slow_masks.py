"""The real scheduler with no model: a costly request holds the loop up only briefly, and fails alone."""

from random import Random
from statistics import median
from threading import current_thread

import numpy as np
import pytest

from strictserve_grammar.analysis import unpack
from tests.support.models import MODEL, tokenizer


@pytest.fixture(scope="module")
def rig():
    tokenizer()
    from tests.support.scheduler_rig import SchedulerRig

    rig = SchedulerRig(MODEL, 130)
    yield rig
    rig.scheduler.shutdown()


def run(rig, *jobs):
    """Each job is a regex, its choices and their length. Gives each choice's request and last output."""
    from tests.support.scheduler_rig import runner_output

    scheduler, dice, groups = rig.scheduler, Random(0), [rig.choices(*job) for job in jobs]
    for request in (request for group in groups for request in group):
        scheduler.add_request(request)
        request.structured_output_request._grammar.result()
    last = {}
    while scheduler.has_unfinished_requests():
        step = scheduler.schedule()
        masks = scheduler.get_grammar_bitmask(step)
        tokens = {request_id: [] for request_id in step.num_scheduled_tokens}
        for request_id, mask in zip(masks.structured_output_request_ids, masks.grammar_bitmask) if masks else ():  # noqa: B905
            allowed = np.flatnonzero(unpack(mask))
            tokens[request_id] = [int(dice.choice(allowed[allowed > 100]))]
        for outputs in scheduler.update_from_output(step, runner_output(tokens)).values():
            last |= {output.request_id: output for output in outputs.outputs}
    return [[(request, last[request.request_id]) for request in group] for group in groups]


def test_an_exploding_regex_fails_alone_and_soon(rig, monkeypatch):
    from strictserve.engine.messages import Outcome
    from strictserve.engine.scheduler.grammar import VllmGrammar

    prepare, threads = VllmGrammar.prepare, set()
    monkeypatch.setattr(VllmGrammar, "prepare", lambda *args: threads.add(current_thread()) or prepare(*args))
    honest, costly = run(rig, ("[a-z ]+", 1, 40), (".*[aeiou].{16}", 128, 200))
    assert [(str(output.finish_reason), request.num_output_tokens) for request, output in honest] == [("length", 40)]
    for _, output in costly:
        assert str(output.finish_reason) == "error" and Outcome.of(output.stop_reason).too_costly_because
    # A choice with no vowel yet has quick masks, and how far it gets depends on the machine. Most have one at once.
    assert median(request.num_output_tokens for request, _ in costly) <= 1
    assert threads and current_thread() not in threads
    assert not rig.scheduler.slow_masks


def test_slow_choices_get_only_tokens_that_their_masks_allow(rig, monkeypatch):
    from strictserve.engine.scheduler.grammar import VllmGrammar

    fill = VllmGrammar.fill

    def fill_when_time_is_up(grammar, row):
        grammar._budget.hold_up(1)
        fill(grammar, row)

    monkeypatch.setattr(VllmGrammar, "fill", fill_when_time_is_up)
    (choices,) = run(rig, ("[a-m]{3}[n-z ]+", 4, 6))
    assert any(request.num_preemptions for request, _ in choices)
    for request, output in choices:
        assert str(output.finish_reason) == "length"
        text = tokenizer().decode(request.output_token_ids)
        assert set(text[:3]) <= set("abcdefghijklm") and set(text) <= set("abcdefghijklmnopqrstuvwxyz ")
