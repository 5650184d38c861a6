"""Scores which tool an agent needs, then generates its arguments. Set OPENAI_BASE_URL for a server elsewhere."""

import os
from typing import Literal

from openai import OpenAI
from pydantic import BaseModel, Field


class Weather(BaseModel):
    tool: Literal["weather"]
    city: str = Field(max_length=30)


class Calculator(BaseModel):
    tool: Literal["calculator"]
    expression: str = Field(pattern=r"^[0-9+*/() .-]{1,20}$")


class Step(BaseModel):
    call: Weather | Calculator


client = OpenAI(
    base_url=os.getenv("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"), api_key=os.getenv("OPENAI_API_KEY", "-")
)
reply = client.chat.completions.parse(
    model=client.models.list().data[0].id,
    messages=[{"role": "user", "content": "What is the weather in Oslo?"}],
    response_format=Step,
    temperature=0,
    extra_body={"score_fields": True},
)
choice = reply.choices[0]
for candidate in choice.field_scores["/call/tool"]:
    print(f"{candidate['value']}: {candidate['probability']:.0%}")
print(repr(choice.message.parsed.call))
