"""Batches through the real server. What needs no engine is in tests/server/store."""

import json
import re

import jsonschema
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from tests.support import mock_upstream
from tests.support.batches import content_of, line, read_results, submit, wait
from tests.support.calls import COMPLETIONS, LAMP, PET, RESPONSES, calls, chat_body, document, named, tool
from tests.support.mock_upstream import Reply, completion


def test_every_constraint_works_in_a_batch_and_a_refused_request_fails_alone(sdk):
    chats = {
        "schema": chat_body(PET),
        "scored": chat_body(LAMP, score_fields=True),
        "tool": chat_body(tools=[tool("set_lamp", LAMP)], tool_choice=named("set_lamp")),
        "bad regex": chat_body(regex="(a"),
        "too long": chat_body(messages=[{"role": "user", "content": "word " * 700}]),
    }
    response = {"input": "Describe a lamp.", "text": {"format": {"type": "json_schema", "name": "a", "schema": LAMP}}}
    batches = [
        submit(sdk, b"".join(line(name, body) for name, body in chats.items())),
        submit(sdk, line("regex", {"prompt": "The year is ", "regex": "[0-9]{4}"}, COMPLETIONS), COMPLETIONS),
        submit(sdk, line("response", response, RESPONSES), RESPONSES),
    ]
    batches = [wait(sdk, batch) for batch in batches]
    results = [read_results(sdk, batch) for batch in batches]
    bodies = {name: each["response"]["body"] for answers, _ in results for name, each in answers.items()}

    document(bodies["schema"]["choices"][0], PET)
    document(bodies["scored"]["choices"][0], LAMP)
    calls(bodies["tool"]["choices"][0], set_lamp=LAMP)
    assert re.fullmatch("[0-9]{4}", bodies["regex"]["choices"][0]["text"])
    jsonschema.validate(json.loads(Response.model_validate(bodies["response"]).output_text), LAMP)
    codes = {name: each["response"]["body"]["error"]["code"] for name, each in results[0][1].items()}
    assert codes == {"bad regex": "invalid_constraint", "too long": "context_length_exceeded"}
    usages = [ChatCompletion.model_validate(bodies[name]).usage for name in results[0][0]]
    assert batches[0].usage.total_tokens == sum(usage.total_tokens for usage in usages)


def test_an_upstreams_passing_failure_is_not_a_result(sdk, upstream):
    busy = Reply({"error": {"message": "Busy."}}, 503, {"retry-after": "0"})
    script = upstream.script(*[busy] * 3, completion('{"room": "hall", "on": true}'))
    batch = wait(sdk, submit(sdk, line("a", chat_body(LAMP, model=mock_upstream.MODEL, user=script.name))))
    assert json.loads(content_of(read_results(sdk, batch)[0]["a"])) == {"room": "hall", "on": True}
