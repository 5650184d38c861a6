"""Sorts several documents in one request. Set OPENAI_BASE_URL for a server elsewhere."""

import os
from typing import Literal

import httpx
from pydantic import BaseModel

DOCUMENTS = [
    "Invoice 2291: 40 office chairs, 6,200 euros, payable within 30 days.",
    "This agreement binds both parties for two years from the date of signature.",
    "Your delivery was late again and the box was broken. I want my money back today.",
]


class Triage(BaseModel):
    kind: Literal["invoice", "contract", "complaint"]
    is_urgent: bool


response = httpx.post(
    os.getenv("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1").rstrip("/") + "/extractions",
    headers={"Authorization": f"Bearer {os.getenv('OPENAI_API_KEY', '-')}"},
    json={
        "instructions": "Say what kind of document this is.",
        "schema": Triage.model_json_schema(),
        "inputs": DOCUMENTS,
        "score_fields": True,
    },
    timeout=600,
)
for result in response.raise_for_status().json()["data"]:
    if "error" in result:
        print(f"{result['index']}: failed: {result['error']['message']}")
    else:
        sureness = result["field_scores"]["/kind"][0]["probability"]
        print(f"{result['index']}: {Triage(**result['value'])} ({sureness:.0%} sure of the kind)")
