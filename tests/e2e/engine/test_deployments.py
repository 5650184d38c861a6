"""Jump-forward is on only where these find the logits right."""

import json
import math

import jsonschema
import pytest

from tests.e2e.engine.deployments import DEPLOYMENTS
from tests.e2e.engine.scenarios import SCHEMA, run_by_runner
from tests.e2e.engine.test_jumps import TOLERANCE, was_forced

# The logits spread over about five, and a stale token moves them by as much.
BFLOAT16_TOLERANCE = 0.25


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    names = {item.callspec.params["name"] for item in request.session.items if item.path == request.path}
    return run_by_runner("tests.e2e.engine.deployments", names, tmp_path_factory.mktemp("deployments"))


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_logits_after_jumps_match_transformers(name, folder):
    report, (_, flags) = json.loads((folder / name).read_text()), DEPLOYMENTS[name]
    assert report["drafted"] == ("--speculative-config" in flags or name.endswith("sliding-window"))
    together, preempted = report["runs"]
    assert preempted["preemptions"] == ("--kv-transfer-config" not in flags)
    for result in together["requests"] + preempted["requests"]:
        jsonschema.validate(json.loads(result["text"]), SCHEMA)
        assert result["forced_tokens"] > 10
        errors = [
            abs(logit - expected)
            for token, row, expected_row in zip(result["tokens"], result["logits"], result["expected"], strict=True)
            for (_, logit), expected in zip(row, expected_row, strict=True)
            if math.isfinite(logit) and not was_forced(token, row)
        ]
        assert max(errors) < (BFLOAT16_TOLERANCE if "bfloat16" in flags else TOLERANCE)
