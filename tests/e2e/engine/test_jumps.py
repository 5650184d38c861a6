"""Jump-forward and drafts against plain transformers, in each runner and scheduler. Valid JSON proves nothing."""

import json
from collections import Counter

import jsonschema
import numpy as np
import pytest
from scipy.special import log_softmax

from tests.e2e.engine.scenarios import (
    BLOCK_TOKENS,
    BLOCKS,
    COPY_SCHEMA,
    PATHS,
    PENALTIES,
    SCHEMA,
    TRUNK_TOKENS,
    WORKERS,
    run_by_runner,
)
from tests.support.models import reference_logits, tokenizer

TOLERANCE = 1e-3
with_our_drafts = pytest.mark.parametrize("report", [path for path in PATHS if "ngram" not in path], indirect=True)
when_asynchronous = pytest.mark.parametrize("report", ["v1-async", "v2-async"], indirect=True)


@pytest.fixture(scope="module")
def reports(request, tmp_path_factory):
    """Each path starts an engine, so only those of the selected tests run: try `-k v1-async`."""
    folder = tmp_path_factory.mktemp("scenarios")
    tests = [item for item in request.session.items if item.path == request.path]
    wanted = {test.callspec.params["report"] for test in tests if "report" in test.fixturenames}
    if any("worker_reports" in test.fixturenames for test in tests):
        wanted.update(WORKERS)
    return run_by_runner("tests.e2e.engine.scenarios", wanted, folder)


@pytest.fixture(params=PATHS)
def report(request, reports):
    return json.loads((reports / request.param).read_text()) | {"path": request.param}


@pytest.fixture
def worker_reports(reports):
    return [json.loads((reports / path).read_text()) for path in WORKERS]


def was_forced(token, row):
    return row == [[token, 0.0]]


def penalise(logit, token, prompt, counts):
    if token in prompt or counts[token]:
        logit = logit / PENALTIES["repetition_penalty"] if logit > 0 else logit * PENALTIES["repetition_penalty"]
    return logit - PENALTIES["frequency_penalty"] * counts[token] - PENALTIES["presence_penalty"] * (counts[token] > 0)


def largest_error(result, penalise=None):
    prompt, tokens = result["prompt"] + result["opening"], result["tokens"]
    expected = reference_logits(prompt, tokens)
    errors = []
    for place, (token, row) in enumerate(zip(tokens, result["logits"], strict=True)):
        if was_forced(token, row):
            continue
        for candidate, logit in row:
            if logit != float("-inf"):
                reference = float(expected[place, candidate])
                if penalise:
                    reference = penalise(reference, candidate, prompt, Counter(tokens[:place]))
                errors.append(abs(logit - reference))
    return max(errors)


def document(result, schema=SCHEMA):
    assert result["finish_reason"] == "stop"
    text = tokenizer().decode(result["opening"] + result["tokens"], skip_special_tokens=True)
    value = json.loads(text.removeprefix("```json"))
    jsonschema.validate(value, schema)
    return value


def test_the_intended_path_ran(report):
    assert report["runner_is_v2"] == report["path"].startswith("v2")
    assert ("AsyncScheduler" in report["scheduler"]) == report["path"].endswith("-async")


def test_logits_after_jumps_match_transformers(report):
    (result,) = report["alone"]["requests"]
    document(result)
    assert largest_error(result) < TOLERANCE


def test_forced_tokens_cost_no_passes(report):
    (result,) = report["alone"]["requests"]
    sampled = sum(not was_forced(*pair) for pair in zip(result["tokens"], result["logits"], strict=True))
    assert sampled < len(result["tokens"]) / 2
    if report["path"].endswith("chunks"):
        assert report["drafted"]
        assert report["alone"]["forward_passes"] > len(result["prompt"]) / 8 + sampled - 1
        return
    assert not report["alone"]["dropped_a_pass"]
    assert report["alone"]["forward_passes"] == sampled


@when_asynchronous
def test_logits_match_where_a_jump_drops_the_sample_in_flight(report):
    run, (alone,) = report["overlapped"]["ahead"], report["alone"]["requests"]
    (result,) = run["requests"]
    assert run["dropped_a_pass"] and result["tokens"] == alone["tokens"]
    assert largest_error(result) < TOLERANCE


@when_asynchronous
def test_logits_match_where_two_groups_take_turns(report):
    assert set(report["overlapped"]["requests_in_passes"]) == {1}
    for result in report["overlapped"]["in_groups"]["requests"]:
        document(result, COPY_SCHEMA)
        assert result["accepted"] > 0
        assert largest_error(result) < TOLERANCE


@pytest.mark.parametrize("report", ["v1-sync", "v1-async"], indirect=True)
@pytest.mark.parametrize("short_of", ["blocks", "slots"])
def test_a_batch_gives_way_to_an_online_request_and_its_logits_still_match(report, short_of):
    run = report["beside_a_batch"][short_of]
    assert run["preemptions"] > 0
    document(run["requests"][1])
    assert max(map(largest_error, run["requests"])) < TOLERANCE
    # Each pass lists, for each of its requests, whether that is a batch's. The run that lacks blocks acts as on a CPU.
    online = [number for number, rows in enumerate(run["passes"]) if not all(rows)]
    assert any(run["passes"][online[-1] + 1 :])
    assert any(any(run["passes"][number]) for number in online) == (short_of == "slots")


def test_the_worker_times_each_pass(report):
    assert report["timed_passes"]
    assert all(
        0 < requests <= tokens <= context and seconds > 0
        for tokens, requests, context, seconds in report["timed_passes"]
    )


def test_overrulings_are_the_sampled_places_where_the_model_wanted_a_forbidden_token(report):
    (result,) = report["watched"]["requests"]
    opening, tokens = result["opening"], result["tokens"]
    logits = reference_logits(result["prompt"] + opening, tokens)
    # The request is greedy, so a sample that is not the likeliest token shows that the mask forbade that one.
    sampled = [place for place, pair in enumerate(zip(tokens, result["logits"], strict=True)) if not was_forced(*pair)]
    wanted = {
        len(opening) + place: logits[place].argmax() for place in sampled if logits[place].argmax() != tokens[place]
    }
    sure = {place for place in wanted if log_softmax(logits[place - len(opening)]).max() > np.log(0.5)}
    found = {place: token for place, token, _ in result["overrulings"]}
    assert found and found.items() <= wanted.items() and sure <= found.keys()


def test_penalties_count_forced_tokens_after_a_prefix_cache_hit(report):
    _, result = report["prefix_hit_beside_free"]["requests"]
    document(result)
    assert result["cached_tokens"] >= BLOCK_TOKENS
    assert largest_error(result, penalise) < TOLERANCE < largest_error(result)


def test_a_free_request_in_the_same_batch_is_not_masked(report):
    free, _ = report["prefix_hit_beside_free"]["requests"]
    assert free["tokens"] == reference_logits(free["prompt"], free["tokens"]).argmax(axis=1).tolist()
    assert largest_error(free) < TOLERANCE


def test_logits_match_after_preemption(report):
    assert report["preempted"]["preemptions"] > 0
    for result in report["preempted"]["requests"]:
        document(result)
        assert largest_error(result) < TOLERANCE


def test_kept_states_give_every_tokens_logprob_before_the_mask(report):
    for result in report["kept_states"]["requests"]:
        tokens = result["opening"] + result["tokens"]
        expected = log_softmax(reference_logits(result["prompt"], tokens), axis=1)[range(len(tokens)), tokens]
        assert result["unmasked"] == pytest.approx(expected.tolist(), abs=TOLERANCE)


def test_the_token_limit_cuts_a_jump_short(report):
    (cut,), (whole,) = report["cut_in_a_jump"]["requests"], report["alone"]["requests"]
    assert was_forced(whole["tokens"][4], whole["logits"][4])
    assert (cut["finish_reason"], cut["tokens"]) == ("length", whole["tokens"][:4])


def test_branches_share_their_trunk_to_its_last_token_and_match_transformers(report):
    assert [branch["cached_tokens"] for branch in report["branches"]] == [TRUNK_TOKENS, TRUNK_TOKENS, BLOCK_TOKENS, 0]
    for branch in report["branches"]:
        expected = reference_logits(branch["prompt"], [0])[0, branch["tokens"]]
        assert branch["logits"] == pytest.approx(expected.tolist(), abs=TOLERANCE)


def test_prompts_share_what_all_of_them_had_in_common_and_match_transformers(report):
    # The last repeats the second, but is given no more than every prompt before it has shown to be common.
    assert [each["cached_tokens"] for each in report["common_tail"]] == [0, BLOCK_TOKENS, 41, 37, 37]
    for each in report["common_tail"]:
        expected = reference_logits(each["prompt"], [0])[0, each["tokens"]]
        assert each["logits"] == pytest.approx(expected.tolist(), abs=TOLERANCE)


@pytest.mark.parametrize("report", ["v1-sync"], indirect=True)
def test_a_seed_gives_the_same_tokens_however_the_prompt_is_chunked_or_batched(report):
    whole, chunked = report["seeded"]
    assert whole == chunked


@with_our_drafts
def test_drafts_change_no_token_and_save_passes(report):
    for name in ("copied", "beside_free", "seeded"):
        drafted, plain = report["drafts"][name]
        for with_drafts, without in zip(drafted["requests"], plain["requests"], strict=True):
            assert with_drafts["drafted"] > 0 == without["drafted"]
            for same in ("tokens", "finish_reason", "forced_tokens", "closed_early"):
                assert with_drafts[same] == without[same]
            assert [was_forced(*pair) for pair in zip(with_drafts["tokens"], with_drafts["logits"], strict=True)] == [
                was_forced(*pair) for pair in zip(without["tokens"], without["logits"], strict=True)
            ]
    drafted, plain = report["drafts"]["copied"]
    assert drafted["forward_passes"] < plain["forward_passes"]
    assert report["drafts"]["seeded"][0]["requests"][1]["closed_early"]


@with_our_drafts
def test_logits_match_transformers_through_accepted_and_rejected_drafts(report):
    (result,) = report["drafts"]["copied"][0]["requests"]
    document(result, COPY_SCHEMA)
    assert 0 < result["accepted"] < result["drafted"]
    assert result["accepted_prediction"] > 0 < result["rejected_prediction"]
    assert largest_error(result) < TOLERANCE


@with_our_drafts
def test_penalties_count_drafted_tokens_after_a_prefix_cache_hit(report):
    free, result = report["drafts"]["beside_free"][0]["requests"]
    assert result["cached_tokens"] >= BLOCK_TOKENS
    assert result["accepted"] > 0
    assert largest_error(result, penalise) < TOLERANCE < largest_error(result)
    assert largest_error(free) < TOLERANCE


@with_our_drafts
def test_drafted_logits_match_after_preemption(report):
    assert report["drafts"]["preempted"]["preemptions"] > 0
    for result in report["drafts"]["preempted"]["requests"]:
        document(result, COPY_SCHEMA)
        assert result["drafted"] > 0
        assert largest_error(result) < TOLERANCE


@pytest.mark.parametrize("report", ["v1-sync"], indirect=True)
def test_a_drafted_token_is_sampled_as_often_as_the_model_says(report):
    results = report["samples"]["requests"]
    assert all(result["drafted"] for result in results)
    logits = reference_logits(results[0]["prompt"], [0])[0]
    likeliest = logits.argsort()[-3:]
    expected = np.exp(logits[likeliest]) / np.exp(logits[likeliest]).sum() * len(results)
    seen = Counter(result["tokens"][0] for result in results)
    assert sum(result["accepted"] for result in results) == seen[likeliest[1]] > 10
    # Chi-squared with two degrees of freedom passes 14 once in a thousand times. The engine's own seed is fixed.
    assert sum((seen[token] - times) ** 2 / times for token, times in zip(likeliest, expected, strict=True)) < 14


@pytest.mark.parametrize("report", ["v1-sync"], indirect=True)
def test_an_answer_is_drafted_only_for_its_own_api_key_and_salt(report):
    # Only the earlier answer had this name, and this way to start.
    texts = {caller: "".join(drafts) for caller, drafts in report["strangers"].items()}
    was_shown = {caller: "Zeb" in text or "```json" in text for caller, text in texts.items()}
    assert was_shown == {"same": True, "other_key": False, "other_salt": False, "no_salt": False}


def test_every_block_is_freed(report):
    assert report["free_blocks"] == BLOCKS - 1  # vLLM keeps one as its null block.


@pytest.mark.parametrize("report", ["v1-sync", "v2-async"], indirect=True)
def test_a_sample_without_its_mask_is_dropped_and_the_logits_stay_right(report):
    runs = report["slow_masks"]
    (quick,) = runs["quick"]["requests"]
    # One pass was dropped, and in the others the free request went on alone.
    assert runs["slow"]["forward_passes"] > runs["quick"]["forward_passes"] + 1
    for run in (runs["slow"], runs["drafted"]):
        free, slow = run["requests"]
        assert run["preemptions"] == 1 and run["dropped_a_pass"]
        assert slow["tokens"] == quick["tokens"] and len(free["tokens"]) == 6
        assert max(largest_error(slow), largest_error(free)) < TOLERANCE


def test_two_workers_give_one_workers_logits(worker_reports):
    one, two = worker_reports
    assert (one["workers"], two["workers"]) == (1, 2)
    assert two["preempted"]["preemptions"] > 0
    for scenario in ("beside_free", "preempted"):
        for expected, actual in zip(one[scenario]["requests"], two[scenario]["requests"], strict=True):
            assert actual["tokens"] == expected["tokens"]
            for expected_row, actual_row in zip(expected["logits"], actual["logits"], strict=True):
                assert [logit for _, logit in actual_row] == pytest.approx(
                    [logit for _, logit in expected_row], abs=TOLERANCE
                )
        assert actual["finish_reason"] == "stop"
        assert any(map(was_forced, actual["tokens"], actual["logits"]))
    for expected, actual in zip(one["branches"], two["branches"], strict=True):
        assert actual["cached_tokens"] == expected["cached_tokens"]
        assert actual["logits"] == pytest.approx(expected["logits"], abs=TOLERANCE)
