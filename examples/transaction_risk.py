"""Scores a payment's risk, and sends a doubtful case to a person. Set OPENAI_BASE_URL for a server elsewhere."""

import os
from typing import Literal

from openai import OpenAI
from pydantic import BaseModel

SURE_ENOUGH = 0.8
PAYMENT = "A card used in Lisbon at noon paid 2,400 euros for gift cards in Manila twenty minutes later."


class Assessment(BaseModel):
    risk: Literal["low", "medium", "high"]
    card_should_be_blocked: bool


client = OpenAI(
    base_url=os.getenv("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"), api_key=os.getenv("OPENAI_API_KEY", "-")
)
reply = client.chat.completions.parse(
    model=client.models.list().data[0].id,
    messages=[{"role": "system", "content": "Assess the payment for fraud."}, {"role": "user", "content": PAYMENT}],
    response_format=Assessment,
    extra_body={"score_fields": True},
)
choice = reply.choices[0]
print(choice.message.parsed)
for pointer, (likeliest, *_) in choice.field_scores.items():
    route = "automatic" if likeliest["probability"] >= SURE_ENOUGH else "to a person"
    print(f"{pointer}: {likeliest['value']} ({likeliest['probability']:.0%}), {route}")
