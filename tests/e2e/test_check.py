"""`/v1/schemas/check`."""

import json

from tests.support.calls import PET, answer, refusal, response_format

CHECK = "/v1/schemas/check"


def test_the_route(http):
    report = answer(http.post(CHECK, json={"schema": response_format(PET), "graph": True}))
    assert (report["enforcement"], len(report["scored_fields"])) == ("exact", 3)
    assert report["graph"].startswith("stateDiagram-v2")
    refused = answer(http.post(CHECK, json={"schema": json.dumps({"$ref": "other.json"})}))
    assert (refused["enforcement"], refused["findings"][0]["pointer"]) == ("refused", "/$ref")
    for body in ({}, {"schema": None}, {"schema": "json:JSONDecoder"}, {"schema": "pyproject.toml"}):
        assert refusal(http.post(CHECK, json=body))["param"] == "schema"
