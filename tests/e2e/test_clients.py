"""Other people's client libraries, on their defaults: only the address is changed."""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path
from typing import Literal

import instructor
import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field
from pydantic_ai import Agent, NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.support.calls import MESSAGES
from tests.support.models import MODEL

QUESTION = MESSAGES[0]["content"]


class Pet(BaseModel):
    """A pet's record."""

    name: str = Field(max_length=10)
    kind: Literal["cat", "dog"]
    age: int = Field(ge=0, le=30)


@pytest.fixture
def address(server):
    return {"base_url": f"{server.url}/v1", "api_key": "unused"}


def test_instructor(sdk):
    client = instructor.from_openai(sdk)
    assert isinstance(client.create(model=MODEL, messages=list(MESSAGES), response_model=Pet), Pet)
    *_, last = client.create_partial(model=MODEL, messages=list(MESSAGES), response_model=Pet)
    Pet.model_validate(last.model_dump())


@pytest.mark.parametrize("options", [{}, {"use_responses_api": True}], ids=["chat", "responses"])
def test_langchain(address, options):
    model = ChatOpenAI(model=MODEL, **address, **options)

    async def ask():
        by_schema, by_tool = (model.with_structured_output(Pet, **how) for how in ({}, {"method": "function_calling"}))
        forced = model.bind_tools([Pet], tool_choice="Pet")

        async def stream():
            first, *rest = [chunk async for chunk in forced.astream(QUESTION)]
            return Pet(**sum(rest, first).tool_calls[0]["args"])

        return await asyncio.gather(by_schema.ainvoke(QUESTION), by_tool.ainvoke(QUESTION), stream())

    assert [type(pet) for pet in asyncio.run(ask())] == [Pet] * 3


@pytest.mark.parametrize("api", [OpenAIChatModel, OpenAIResponsesModel])
def test_pydantic_ai(address, api):
    model = api(MODEL, provider=OpenAIProvider(**address))

    async def run(output_type):
        return (await Agent(model, output_type=output_type).run(QUESTION)).output

    async def stream():
        async with Agent(model, output_type=Pet).run_stream(QUESTION) as result:
            return await result.get_output()

    async def ask():
        return await asyncio.gather(run(Pet), run(NativeOutput(Pet)), stream())

    assert [type(pet) for pet in asyncio.run(ask())] == [Pet] * 3


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
def test_the_openai_sdk_for_node(address, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("node"), tmp_path / "node")
    subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True)
    printed = subprocess.check_output(["node", "ask.mjs", address["base_url"], MODEL], cwd=folder)
    answers = json.loads(printed)
    assert answers.pop("refusal") == {"status": 400, "param": "previous_response_id"}
    assert len(answers) == 6
    for value in answers.values():
        assert Pet.model_validate({"name": "Tom", **value})
