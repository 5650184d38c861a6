"""Plain completions through the real server."""

import json

from tests.support.calls import COMPLETIONS, PET, answer, document, events
from tests.support.models import MODEL, tokenizer

PROMPT = "Tom is a cat of 3 years. As JSON:"


def body(**fields):
    return {"model": MODEL, "prompt": PROMPT, "temperature": 0, **fields}


def test_a_document_is_the_same_whole_and_streamed(sdk):
    request = body(extra_body={"structured_outputs": {"json": PET}})
    whole = sdk.completions.create(**request).choices[0]
    document(whole.model_dump(), PET)
    assert "".join(chunk.choices[0].text for chunk in sdk.completions.create(**request, stream=True)) == whole.text


def test_free_text_stops_at_sixteen_tokens_and_can_echo(http):
    plain = answer(http.post(COMPLETIONS, json=body(ignore_eos=True)))
    assert (plain["usage"]["completion_tokens"], plain["choices"][0]["finish_reason"]) == (16, "length")
    echoed = body(ignore_eos=True, echo=True)
    streamed = "".join(
        chunk["choices"][0]["text"] for chunk in events(http.post(COMPLETIONS, json=echoed | {"stream": True}))
    )
    assert streamed == answer(http.post(COMPLETIONS, json=echoed))["choices"][0]["text"]
    assert streamed == PROMPT + plain["choices"][0]["text"]


def test_choices_are_ordered_by_prompt(http):
    prompts = ["1, 2, 3, 4,", "a, b, c, d,"]
    alone = [
        answer(http.post(COMPLETIONS, json=body(prompt=each, max_tokens=4)))["choices"][0]["text"] for each in prompts
    ]
    for spelled in (prompts, [tokenizer().encode(each) for each in prompts]):
        choices = answer(http.post(COMPLETIONS, json=body(prompt=spelled, n=2, max_tokens=4)))["choices"]
        assert [choice["text"] for choice in choices] == [alone[0], alone[0], alone[1], alone[1]]
    assert alone[0] != alone[1]


def test_logprobs_line_up_with_the_text(http):
    schema = {"enum": ["Zürich 晴れ", "Kraków 雨"]}
    choice = answer(http.post(COMPLETIONS, json=body(guided_json=json.dumps(schema), logprobs=2)))["choices"][0]
    document(choice, schema)
    rows = choice["logprobs"]
    assert len(rows["tokens"]) == len(rows["token_logprobs"]) == len(rows["top_logprobs"]) > 3
    for token, offset, logprob, rivals in zip(
        *map(rows.get, ("tokens", "text_offset", "token_logprobs", "top_logprobs")), strict=True
    ):
        assert token.startswith("bytes:") or choice["text"][offset:].startswith(token)
        assert rivals[token] == logprob
