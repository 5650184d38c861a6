"""A real Prometheus scrapes the real server, and has data for the dashboard, the alerts and the autoscaler."""

import json
import re
from contextlib import suppress

import httpx

from tests.deploy.programs import require
from tests.support.calls import CHAT, PET, answer, chat_body, wait_for
from tests.support.servers import DEPLOY, free_port, run

CHART = DEPLOY / "helm/strictserve"


def test_every_query_that_we_ship_finds_data(server, http, tmp_path):
    require("prometheus")
    answer(http.post(CHAT, json=chat_body(PET)))
    configuration = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(CHART / "files/alerts.yaml")],
        "scrape_configs": [
            {"job_name": "strictserve", "static_configs": [{"targets": [http.base_url.netloc.decode()]}]}
        ],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(configuration))
    address = f"127.0.0.1:{free_port()}"
    flags = f"--config.file={tmp_path}/prometheus.yml --storage.tsdb.path={tmp_path} --web.listen-address={address}"

    with (
        run(["prometheus", *flags.split()], tmp_path / "log"),
        httpx.Client(base_url=f"http://{address}/api/v1") as api,
    ):

        def query(expression):
            filled = expression.replace("$__rate_interval", "1m").replace("$instance", ".*")
            return answer(api.get("/query", params={"query": filled}))["data"]["result"]

        def has_scraped_twice():
            with suppress(httpx.TransportError, AssertionError):
                return query("sum_over_time(up[1m]) >= 2")

        wait_for(has_scraped_twice)
        panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
        expressions = [target["expr"] for panel in panels for target in panel["targets"]]
        for path in ("files/alerts.yaml", "templates/autoscaler.yaml"):
            expressions += re.findall(r"(?:strictserve_|vllm:)\w+(?:{.*?})?", (CHART / path).read_text())
        assert len(expressions) > 30
        assert [expression for expression in expressions if not query(expression)] == []
        (group,) = answer(api.get("/rules"))["data"]["groups"]
        assert {rule["health"] for rule in group["rules"]} == {"ok"}
