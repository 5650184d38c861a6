"""Requests and checks that the end-to-end tests share."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import jsonschema
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from tests.support.models import MODEL
from tests.support.servers import TLS

CONTEXT_TOKENS = 640
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
RESPONSES = "/v1/responses"
TEMPLATE = Path(__file__).with_name("many_models.jinja")
MESSAGES = [{"role": "user", "content": "Describe Tom, a black cat of 3 years who lives indoors."}]


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


PET = closed(
    kind={"enum": ["cat", "dog", "fish"]},
    age={"type": "integer", "minimum": 0, "maximum": 30},
    indoors={"type": "boolean"},
)
STORY = closed(story={"type": "string", "minLength": 4000})
LAMP = closed(room={"enum": ["hall", "attic"]}, on={"type": "boolean"})


def response_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}


def tool(name, parameters=None, **fields):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **fields}}


def named(name):
    return {"type": "function", "function": {"name": name}}


def copying(text):
    """A conversation in which even the test model writes the given text."""
    examples = [
        message
        for example in ('{"pet": "cat"}', "<b>Hi</b>")
        for message in (
            {"role": "user", "content": f"Copy exactly: {example}"},
            {"role": "assistant", "content": example},
        )
    ]
    return [*examples, {"role": "user", "content": f"Copy exactly: {text}"}]


def all_at_once(server, bodies, route=CHAT):
    """The response to each body, by its name. A batch takes little longer than its slowest request."""

    def post(body):
        return httpx.post(server.url + route, json=body, timeout=600, verify=TLS)

    with ThreadPoolExecutor(len(bodies)) as threads:
        return dict(zip(bodies, threads.map(post, bodies.values()), strict=True))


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


def calls(choice, **schemas):
    """Each call's name and arguments, which are checked against the schema of that name."""
    assert choice["finish_reason"] == "tool_calls"
    made = choice["message"]["tool_calls"]
    assert len({call["id"] for call in made}) == len(made) > 0
    pairs = [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in made]
    for name, arguments in pairs:
        jsonschema.validate(arguments, schemas[name], format_checker=jsonschema.FormatChecker())
    return pairs


def choices(response):
    """A stream's choices are put together by the OpenAI SDK, and so have the shape of a whole answer's."""
    if not response.headers["content-type"].startswith("text/event-stream"):
        return answer(response)["choices"]
    state = ChatCompletionStreamState()
    for chunk in events(response):
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    return state.current_completion_snapshot.to_dict()["choices"]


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
