"""`/v1/systemone`, through TypeSafe's SDK with only its address changed."""

import json

import pytest
import zstandard
from typesafe_sdk import Choice, Noul, Score, TypeSafeAPIError, TypeSafeClient

from tests.support.calls import refusal
from tests.support.models import MODEL

SYSTEMONE = "/v1/systemone"
NOTE = "The parcel came broken, and I want my money back."
ASKED = {"state": NOTE, "questions": {"angry": {"type": "noul", "instructions": "Is the writer angry?"}}}


@pytest.fixture
def typesafe(server):
    with TypeSafeClient(base_url=server.url, api_key="unused", timeout=300) as client:
        yield client


def test_each_kind_of_question_gets_the_probabilities_of_a_decision(typesafe, sdk):
    reply = typesafe.system_one(
        state=NOTE,
        questions={
            "angry": Noul(instructions="Is the writer angry?"),
            "team": Choice(instructions="Which team?", criteria={"billing": "Money", "shipping": None}),
            "urgency": Score(instructions="How urgent?", criteria=["low", "high"]),
        },
    )
    teams = [{"value": "billing", "description": "Money"}, {"value": "shipping"}]
    questions = [
        {"type": "predicate", "instructions": "Is the writer angry?"},
        {"type": "choice", "instructions": "Which team?", "choices": teams},
        {"type": "score", "instructions": "How urgent?", "levels": [{"label": "low"}, {"label": "high"}]},
    ]
    angry, team, urgency = sdk.decisions.create(model=MODEL, input=NOTE, questions=questions).answers
    assert reply.nouls["angry"].noul == pytest.approx(angry.probability, abs=1e-3)
    assert reply.choices["team"].choice == team.choice
    expected = {each.value: each.probability for each in team.probabilities}
    assert reply.choices["team"].probabilities == pytest.approx(expected, abs=1e-3)
    assert reply.scores["urgency"].score == pytest.approx(urgency.score, abs=1e-3)
    assert reply.scores["urgency"].legend == {0: "low", 1: "high"}
    assert (reply.model, reply.usage.output_tokens) == (MODEL, 0)
    assert reply.request_id == reply.raw_http_response.headers["x-request-id"]


def test_json_stands_wherever_text_does_and_a_lone_option_is_certain(typesafe):
    levels = [{"days": 7}, "soon", "soon"]
    questions = {"when": Score(instructions={"ask": "When?"}, criteria=levels), "only": Choice(criteria={"a": None})}
    reply = typesafe.system_one(state={"note": NOTE}, questions=questions)
    assert reply.scores["when"].legend == dict(enumerate(levels))
    assert sum(reply.scores["when"].probabilities.values()) == pytest.approx(1)
    assert reply.choices["only"].probabilities == {"a": 1}


def test_the_sdk_lists_the_models_and_reads_an_error(typesafe):
    assert [model.name for model in typesafe.models.list().models] == [MODEL]
    with pytest.raises(TypeSafeAPIError, match=r"404 The model 'other' does not exist"):
        typesafe.system_one(model="other", **ASKED)


def test_a_compressed_body_is_read_within_the_limit(http):
    def post(body):
        return http.post(SYSTEMONE, content=body, headers={"content-encoding": "zstd"})

    assert 0 < post(zstandard.compress(json.dumps(ASKED).encode())).json()["answers"]["angry"]["noul"] < 1
    assert post(zstandard.compress(b" " * (9 << 20))).status_code == 413
    assert "not valid zstd" in post(b"plain").json()["error"]["message"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"questions": {}}, "questions"),
        ({"questions": {"where": {"type": "box"}}}, "'box'"),
        ({"questions": {"team": {"type": "choice", "criteria": {}}}}, "criteria"),
        ({"questions": {"sure": {"type": "noul", "criteria": {"maybe": "?"}}}}, "criteria"),
        ({"state": None}, "state"),
        ({"audio": ["data:,"]}, "audio"),
        ({"assets": {"photo": {"data_base64": "AAAA"}}}, "not in the state"),
    ],
)
def test_bad_input_is_refused_with_its_cause(http, change, cause):
    assert cause in refusal(http.post(SYSTEMONE, json=ASKED | change))["message"]


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"other": "{}"}, "no part named request"),
        ({"request": json.dumps(ASKED | {"assets": {"parcel": {"part": "gone"}}})}, "'gone'"),
        # The image reaches the model's own check, and this model takes text only.
        ({"request": json.dumps(ASKED | {"assets": {"parcel": {"part": "photo"}}})}, "image"),
    ],
)
def test_a_form_s_parts_are_matched_with_its_assets(http, parts, cause):
    assert cause in refusal(http.post(SYSTEMONE, data=parts, files={"photo": b"\x89PNG"}))["message"]
