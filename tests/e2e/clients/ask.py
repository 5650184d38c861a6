"""Asks for a pet through one client library, in each of its ways, and prints the records."""

import asyncio
import json
import sys
from typing import Literal

from pydantic import BaseModel, Field

CLIENT, URL, MODEL = sys.argv[1:]
BASE, KEY = f"{URL}/v1", "unused"
QUESTION = "Describe Tom, a black cat of 3 years."
MESSAGES = [{"role": "user", "content": QUESTION}]


class Pet(BaseModel):
    """A pet's record."""

    kind: Literal["cat", "dog"]
    age: int = Field(ge=0, le=30)


def ask_litellm():
    import litellm

    tools = [{"type": "function", "function": {"name": "record", "parameters": Pet.model_json_schema()}}]
    forced = {"tools": tools, "tool_choice": {"type": "function", "function": {"name": "record"}}}
    for provider, base in (("hosted_vllm", BASE), ("openai", BASE), ("anthropic", URL)):
        where = {"model": f"{provider}/{MODEL}", "api_base": base, "api_key": KEY}
        yield litellm.completion(**where, messages=MESSAGES, response_format=Pet).choices[0].message.content
        chunks = list(litellm.completion(**where, messages=MESSAGES, **forced, stream=True))
        message = litellm.stream_chunk_builder(chunks).choices[0].message
        (call,) = message.tool_calls
        history = [*MESSAGES, message, {"role": "tool", "tool_call_id": call.id, "content": "Saved."}]
        yield (
            litellm.completion(**where, messages=history, **forced).choices[0].message.tool_calls[0].function.arguments
        )


def ask_dspy():
    import dspy

    class Describe(dspy.Signature):
        text: str = dspy.InputField()
        pet: Pet = dspy.OutputField()

    # Under most other prefixes, DSPy sends no schema to a model that it has not heard of.
    model = dspy.LM(f"lm_studio/{MODEL}", api_base=BASE, api_key=KEY, cache=False)
    dspy.configure(lm=model, adapter=dspy.JSONAdapter())
    yield dspy.Predict(Describe)(text=QUESTION).pet.model_dump_json()


def ask_agents():
    from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool
    from openai import AsyncOpenAI

    looked_up = []

    @function_tool
    def look_up(kind: Literal["cat", "dog"]) -> str:
        """Finds a pet's age."""
        looked_up.append(kind)
        return "Tom is 3."

    async def run(api):
        model = api(MODEL, AsyncOpenAI(base_url=BASE, api_key=KEY))
        # The test model would otherwise call its tool until the context ends.
        settings = ModelSettings(tool_choice="look_up")
        caller = Agent(
            "Clerk", model=model, tools=[look_up], model_settings=settings, tool_use_behavior="stop_on_first_tool"
        )
        history = [*(await Runner.run(caller, QUESTION)).to_input_list(), *MESSAGES]
        agent = Agent("Vet", model=model, output_type=Pet)
        whole, streamed = await Runner.run(agent, history), Runner.run_streamed(agent, history)
        async for _ in streamed.stream_events():
            pass
        return whole.final_output, streamed.final_output

    for api in (OpenAIResponsesModel, OpenAIChatCompletionsModel):
        yield from (pet.model_dump_json() for pet in asyncio.run(run(api)))
    assert len(looked_up) == 2


def ask_agent_framework():
    """A session sends each turn with the previous response's id, and nothing else of the earlier turns."""
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatClient

    def look_up(name: Literal["Tom"]) -> str:
        """Looks a pet up."""
        return "Tom is a cat of 3 years."

    async def run():
        agent = Agent(OpenAIChatClient(model=MODEL, base_url=BASE, api_key=KEY))
        turn = {"session": agent.create_session(), "options": {"response_format": Pet}}
        first = await agent.run(QUESTION, **turn)
        streamed = await agent.run("Say it again.", stream=True, **turn).get_final_response()
        call = {"tool_choice": {"mode": "required", "required_function_name": "look_up"}}
        called = await agent.run("Look Tom up.", tools=[look_up], **turn | {"options": turn["options"] | call})
        assert "function_result" in [part.type for message in called.messages for part in message.contents]
        later = await agent.run("Once more.", **turn | {"options": turn["options"] | {"background": True}})
        while later.continuation_token:
            await asyncio.sleep(0.5)
            later = await agent.run(
                **turn | {"options": turn["options"] | {"continuation_token": later.continuation_token}}
            )
        return [each.text for each in (first, streamed, called, later)]

    return asyncio.run(run())


def ask_curator():
    from bespokelabs import curator

    address = {"base_url": BASE, "api_key": KEY}
    model = curator.LLM(MODEL, response_format=Pet, batch=True, backend="openai", backend_params=address)
    rows = model([QUESTION, "Describe Rex, a dog of 7 years.", "Describe Ada, a cat of 12 years."]).dataset
    return [json.dumps({name: row.get("response", row)[name] for name in Pet.model_fields}) for row in rows]


def ask_llama_index():
    from llama_index.core import PromptTemplate
    from llama_index.llms.openai_like import OpenAILike

    for way in ("is_function_calling_model", "should_use_structured_outputs"):
        model = OpenAILike(model=MODEL, api_base=BASE, api_key=KEY, is_chat_model=True, **{way: True})
        yield model.structured_predict(Pet, PromptTemplate(QUESTION)).model_dump_json()
    # A stream with tools leaves the call to the model, and the test model makes none.
    *_, last = model.stream_structured_predict(Pet, PromptTemplate(QUESTION))
    yield last.model_dump_json()


print(json.dumps([json.loads(text) for text in globals()[f"ask_{CLIENT}"]()]))
