"""Writes, submits and reads batches through the OpenAI SDK."""

import json
import time
from collections.abc import Callable, Iterable
from typing import Any

import openai
from openai.types import Batch

CHAT = "/v1/chat/completions"
ENDED = ("completed", "failed", "expired", "cancelled")

Json = dict[str, Any]


def line(custom_id: Any, body: Any, url: Any = CHAT) -> bytes:
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body}).encode() + b"\n"


def saying(text: str, **fields: Any) -> Json:
    return {"messages": [{"role": "user", "content": text}], **fields}


def chat_file(texts: Iterable[str], **fields: Any) -> bytes:
    """Each text is its line's custom_id too."""
    return b"".join(line(text, saying(text, **fields)) for text in texts)


def submit(sdk: openai.OpenAI, content: Any, endpoint: Any = CHAT, **options: Any) -> Batch:
    file = sdk.files.create(file=("requests.jsonl", content), purpose="batch")
    return sdk.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h", **options)


def wait(
    sdk: openai.OpenAI,
    batch: Batch,
    until: Callable[[Any], bool] | None = None,
    seconds: float = 300,
    pause: float = 0.1,
) -> Batch:
    """By default until it has ended. The SDK's own type judges each reply."""
    deadline = time.monotonic() + seconds
    while True:
        batch = Batch.model_validate(sdk.batches.retrieve(batch.id).to_dict())
        if until(batch) if until else batch.status in ENDED:
            return batch
        assert batch.status not in ENDED and time.monotonic() < deadline, batch
        time.sleep(pause)


def read_results(sdk: openai.OpenAI, batch: Batch) -> tuple[dict[str, Json], dict[str, Json]]:
    """The lines of the output file and of the error file by their custom_id, which none may have twice."""
    answers, errors = (
        [json.loads(each) for each in sdk.files.content(file_id).text.splitlines()] if file_id else []
        for file_id in (batch.output_file_id, batch.error_file_id)
    )
    assert batch.request_counts
    assert (len(answers), len(errors)) == (batch.request_counts.completed, batch.request_counts.failed)
    assert len({each["custom_id"] for each in answers + errors}) == len(answers + errors) == batch.request_counts.total
    return {each["custom_id"]: each for each in answers}, {each["custom_id"]: each for each in errors}


def content_of(result: Json) -> str:
    return str(result["response"]["body"]["choices"][0]["message"]["content"])
