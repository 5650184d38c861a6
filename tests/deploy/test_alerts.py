"""Each alert fires on the series that it is meant for, and none on a healthy server's."""

import pytest
import yaml

from tests.deploy.programs import output_of, require
from tests.support.servers import DEPLOY

RULES = DEPLOY / "helm/strictserve/files/alerts.yaml"

# In promtool's notation: a first value, the step each minute, and the number of steps.
HEALTHY = {
    "up": "1x30",
    "strictserve_queue_length": "3x30",
    "vllm:num_requests_running engine=0": "2x30",
    "strictserve_forward_passes_total": "0+600x30",
    "strictserve_requests_total status=200": "0+100x30",
    "strictserve_failures_total cause=http_500": "0x30",
    "strictserve_refusals_total cause=queue_full": "0+1x30",
    "strictserve_refusals_total cause=invalid_schema": "0+20x30",
    "strictserve_last_check_failures_total": "0x30",
    "strictserve_worker_deaths_total": "0x20 1x10",
    "strictserve_compile_seconds_bucket le=1": "0+10x30",
    "strictserve_compile_seconds_bucket le=10": "0+10x30",
    "strictserve_compile_seconds_bucket le=+Inf": "0+10x30",
    "strictserve_mask_wait_seconds_total": "0+1x30",
}
NO_PASSES = {"strictserve_forward_passes_total": "9x30"}
CASES = [
    (None, {}),
    (None, {**NO_PASSES, "strictserve_queue_length": "0x30", "vllm:num_requests_running engine=0": "0x30"}),
    ("StrictserveDown", {"up": "1x20 0x10"}),
    ("StrictserveEngineStalled", {**NO_PASSES, "strictserve_queue_length": "0x30"}),
    ("StrictserveEngineStalled", {**NO_PASSES, "vllm:num_requests_running engine=0": "0x30"}),
    ("StrictserveLastCheckFailed", {"strictserve_last_check_failures_total": "0x25 1x5"}),
    ("StrictserveRequestsFailing", {"strictserve_failures_total cause=http_500": "0+5x30"}),
    ("StrictserveOverloaded", {"strictserve_refusals_total cause=queue_full": "0+20x30"}),
    ("StrictserveWorkersDying", {"strictserve_worker_deaths_total": "0+1x30"}),
    ("StrictserveCompilesSlow", {"strictserve_compile_seconds_bucket le=1": "0+5x30"}),
    ("StrictserveWaitingForMasks", {"strictserve_mask_wait_seconds_total": "0+30x30"}),
]


def series(key, values):
    name, *labels = key.split()
    pairs = ['{}="{}"'.format(*label.split("=")) for label in ["job=strictserve", "instance=a", *labels]]
    return {"series": f"{name}{{{','.join(pairs)}}}", "values": values}


@pytest.mark.parametrize(("alert", "changes"), CASES)
def test_just_the_right_alert_fires(alert, changes, tmp_path):
    require("promtool")
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "30m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    test = {"interval": "1m", "input_series": [series(*each) for each in (HEALTHY | changes).items()]}
    plan = {"rule_files": [str(RULES)], "tests": [{**test, "promql_expr_test": [firing]}]}
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan))
    assert "SUCCESS" in output_of("promtool", "test", "rules", tmp_path / "plan.yaml")


def test_every_alert_has_a_case():
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == {alert for alert, _ in CASES if alert}
