"""Requests and checks that the end-to-end tests share."""

import json
import time

import jsonschema

from tests.models import MODEL

CONTEXT_TOKENS = 640
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
MESSAGES = [{"role": "user", "content": "Describe Tom, a black cat of 3 years who lives indoors."}]


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


PET = closed(
    kind={"enum": ["cat", "dog", "fish"]},
    age={"type": "integer", "minimum": 0, "maximum": 30},
    indoors={"type": "boolean"},
)
STORY = closed(story={"type": "string", "minLength": 4000})


def response_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}


def chat_body(schema=None, **fields):
    constraint = {} if schema is None else {"response_format": response_format(schema)}
    return {"model": MODEL, "messages": MESSAGES, "temperature": 0, "max_tokens": 100, **constraint, **fields}


def answer(response):
    assert response.status_code == 200, response.text
    return response.json()


def document(choice, schema):
    assert choice["finish_reason"] == "stop"
    value = json.loads(choice["message"]["content"] if "message" in choice else choice["text"])
    jsonschema.validate(value, schema, format_checker=jsonschema.FormatChecker())
    return value


def events(response):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/event-stream")
    *payloads, last = [line.removeprefix("data: ") for line in response.text.splitlines() if line]
    assert last == "[DONE]"
    return [json.loads(payload) for payload in payloads]


def refusal(response, status=400):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert isinstance(error["code"], str | None)
    return error


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
