"""Jumps and drafts are on only where these find the logits right."""

import json
import math

import jsonschema
import pytest

from tests.e2e.engine.deployments import DEPLOYMENTS, NO_CACHE, TRUNK
from tests.e2e.engine.scenarios import SCHEMA, run_by_runner
from tests.e2e.engine.test_jumps import TOLERANCE, was_forced

# The logits spread over about five, and a stale token moves them by as much.
BFLOAT16_TOLERANCE = 0.25
HYBRIDS = ("nemotron", "granite", "qwen3.5", "qwen3-next")


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    names = {item.callspec.params["name"] for item in request.session.items if item.path == request.path}
    return run_by_runner("tests.e2e.engine.deployments", names, tmp_path_factory.mktemp("deployments"))


def read(folder, name):
    """The report, the deployment's flags, and how far its logits may be from transformers'."""
    _, flags = DEPLOYMENTS[name]
    return json.loads((folder / name).read_text()), flags, BFLOAT16_TOLERANCE if "bfloat16" in flags else TOLERANCE


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_logits_after_jumps_and_drafts_match_transformers(name, folder):
    report, flags, tolerance = read(folder, name)
    has_connector = "--kv-transfer-config" in flags
    assert report["drafted"] != has_connector
    assert report["runs"]["preempted"]["preemptions"] != has_connector
    assert report["lost_blocks"] == 0
    for result in (result for run in report["runs"].values() for result in run["requests"]):
        jsonschema.validate(json.loads(result["text"]), SCHEMA)
        assert result["forced_tokens"] > 10
        errors = [
            abs(logit - expected)
            for token, row, expected_row in zip(result["tokens"], result["logits"], result["expected"], strict=True)
            for (_, logit), expected in zip(row, expected_row, strict=True)
            if math.isfinite(logit) and not was_forced(token, row)
        ]
        assert max(errors) < tolerance


@pytest.mark.parametrize("name", [name for name in DEPLOYMENTS if name[3:] in (*HYBRIDS, "sliding-window", "lora")])
def test_our_drafts_are_accepted_and_rejected_and_confidence_stays_right(name, folder):
    report, _, tolerance = read(folder, name)
    results = report["runs"]["predicted"]["requests"]
    assert 0 < sum(result["accepted"] for result in results) < sum(result["drafted"] for result in results)
    for result in results:
        assert result["unmasked"] == pytest.approx(result["expected_unmasked"], abs=2 * tolerance)


@pytest.mark.parametrize(
    "name", [name for name, (_, flags) in DEPLOYMENTS.items() if name[3:] in HYBRIDS and NO_CACHE not in flags]
)
def test_a_hybrids_branches_share_all_but_a_few_of_the_trunks_tokens(name, folder):
    report, _, tolerance = read(folder, name)
    assert [branch["cached_tokens"] for branch in report["branches"]] == [len(TRUNK) // 16 * 16] * 2
    for branch in report["branches"]:
        assert branch["logits"] == pytest.approx(branch["expected"], abs=tolerance)
