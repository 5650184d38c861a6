"""Asks three kinds of question about one résumé. Set OPENAI_BASE_URL for a server elsewhere."""

import os

from openai import OpenAI

RESUME = "Six years building Python services at a payments firm. Led a team of four. Ran Kubernetes in production."

client = OpenAI(
    base_url=os.getenv("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"), api_key=os.getenv("OPENAI_API_KEY", "-")
)
decision = client.decisions.create(
    model=client.models.list().data[0].id,
    input=RESUME,
    questions=[
        {"type": "predicate", "name": "has_led", "instructions": "Has this person led a team?"},
        {
            "type": "choice",
            "name": "field",
            "instructions": "Which field does this person work in?",
            "choices": [{"value": "software"}, {"value": "design"}, {"value": "sales"}],
        },
        {
            "type": "score",
            "name": "seniority",
            "instructions": "How senior is this person?",
            "levels": [{"label": "junior"}, {"label": "experienced"}, {"label": "senior"}],
        },
    ],
)
has_led, field, seniority = decision.answers
print(f"has led a team: {has_led.probability:.0%}")
print(f"field: {field.choice} ({field.confidence:.0%})")
print(f"seniority: {seniority.score:.1f} on a scale of 0 to 2")
