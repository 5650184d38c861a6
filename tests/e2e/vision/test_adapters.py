"""A LoRA adapter, against PEFT."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.vision.reference import ADAPTER, MODEL, largest_error, probability_of_true, prompt_inputs
from tests.support.calls import CHAT, PET, answer, chat_body, closed, document, refusal

TOLERANCE = 2e-3


def body(text, schema, model, **fields):
    messages = [{"role": "user", "content": text}]
    return chat_body(schema, model=model, messages=messages, schema_in_prompt=False, **fields)


def test_the_adapter_is_listed_with_its_parent(http):
    listed = answer(http.get("/v1/models"))["data"]
    assert [(each["id"], each.get("parent")) for each in listed] == [(MODEL, None), (ADAPTER, MODEL)]
    assert ADAPTER in refusal(http.post(CHAT, json=body("Hi", PET, "other")), 404)["message"]


def test_each_model_in_a_batch_has_its_own_logits_after_jumps(http):
    text = "Describe Tom, a black cat of 3 years who lives indoors. " * 3

    def ask(model):
        return answer(http.post(CHAT, json=body(text, PET, model, logprobs=True, top_logprobs=3)))

    with ThreadPoolExecutor(2) as threads:
        base, adapted = threads.map(ask, (MODEL, ADAPTER))
    assert adapted["model"] == ADAPTER
    document(adapted["choices"][0], PET)
    assert largest_error(base["choices"][0], prompt_inputs(text)) < TOLERANCE
    assert largest_error(adapted["choices"][0], prompt_inputs(text), adapted=True) < TOLERANCE
    assert largest_error(adapted["choices"][0], prompt_inputs(text)) > 10 * TOLERANCE


def test_scores_share_no_tail_between_models(http):
    # The prompt is shorter than a block, so only its tail can be shared.
    text, schema = "Is snow white?", closed(yes={"type": "boolean"}, sure={"type": "boolean"})
    found = []
    for model in (MODEL, ADAPTER):
        (choice,) = answer(http.post(CHAT, json=body(text, schema, model, score_fields=True)))["choices"]
        found += [each["probability"] for each in choice["field_scores"]["/yes"] if each["value"]]
    expected = [probability_of_true(prompt_inputs(text), "yes", adapted) for adapted in (False, True)]
    assert found == pytest.approx(expected, abs=1e-3)
    assert abs(expected[0] - expected[1]) > 5e-3
