"""`/v1/decisions`, through the OpenAI SDK."""

import pytest
from openai.types import Decision

from tests.support.calls import answer, refusal
from tests.support.models import MODEL, chat_tokens, reference_probabilities

DECISIONS = "/v1/decisions"
NOTE = "The parcel came broken, and I want my money back."
ANGRY = {"type": "predicate", "name": "angry", "instructions": "Is the writer angry?"}
TEAM = {
    "type": "choice",
    "instructions": [{"type": "input_text", "text": "Which team?"}],
    "choices": [{"value": "billing", "description": "Money"}, {"value": "true"}, {"value": True}],
}
LEVELS = [{"label": "low"}, {"label": "high"}, {"label": "highest"}]
URGENCY = {"type": "score", "name": "urgency", "instructions": "How urgent?", "levels": LEVELS}


def test_each_kind_of_question_is_answered_as_the_sdk_reads_it(sdk):
    raw = sdk.decisions.with_raw_response.create(model=MODEL, input=NOTE, questions=[ANGRY, TEAM, URGENCY])
    angry, team, urgency = Decision.model_validate_json(raw.text).answers
    assert [(each.type, each.name) for each in (angry, team, urgency)] == [
        ("predicate", "angry"),
        ("choice", None),
        ("score", "urgency"),
    ]
    assert [each.value for each in team.probabilities] == ["billing", "true", True]
    best = max(team.probabilities, key=lambda each: each.probability)
    assert (team.choice, team.confidence) == (best.value, best.probability)

    form = 'Answer in JSON of this form: {"answer": "low" or "high" or "highest"}'
    prompt = chat_tokens([{"role": "user", "content": f"{NOTE}\n\nQuestion:\nHow urgent?\n{form}"}])
    expected = reference_probabilities(prompt, [f'{{"answer": "{level["label"]}",' for level in LEVELS])
    assert [each.probability for each in urgency.probabilities] == pytest.approx(expected, abs=1e-3)
    assert urgency.score == pytest.approx(expected[1] + 2 * expected[2], abs=2e-3)

    (alone,) = sdk.decisions.create(model=MODEL, input=NOTE, questions=[ANGRY]).answers
    assert alone.probability == pytest.approx(angry.probability, abs=1e-3)


def test_messages_json_and_calls_all_reach_the_model(http):
    def probability(output):
        evidence = [
            {"role": "developer", "content": "Judge the chat."},
            {"role": "user", "content": [{"type": "input_json", "data": {"order": 7}}]},
            {"type": "function_call", "call_id": "c", "name": "track", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": output},
        ]
        return answer(http.post(DECISIONS, json={"input": evidence, "questions": [ANGRY]}))["answers"][0]["probability"]

    assert probability("Lost, and the customer is furious.") != pytest.approx(probability("Fine."), abs=1e-3)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"questions": []}, "at least 1"),
        ({"questions": [ANGRY] * 401}, "at most 400"),
        ({"questions": [TEAM | {"choices": [{"value": "a"}, {"value": "a"}]}]}, "listed twice"),
        ({"questions": [TEAM | {"choices": [{"value": str(n)} for n in range(256)]}]}, "at most 255"),
        ({"questions": [ANGRY | {"type": "rank"}]}, "rank"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]}, "text only"),
        ({"input": [{"type": "function_call_output", "call_id": "c", "output": "x"}]}, "does not come before"),
        ({"input": "word " * 5000}, "too long"),
    ],
)
def test_bad_input_is_refused_with_its_cause(http, fields, cause):
    assert cause in refusal(http.post(DECISIONS, json={"input": NOTE, "questions": [ANGRY]} | fields))["message"]
