"""Runs each path that builds something on first use, which would otherwise stall the first callers."""

from typing import Any

import httpx
from fastapi import FastAPI

from strictserve.core.errors import StartError
from strictserve.core.settings import Settings

_SAMPLING = {"temperature": 1, "top_p": 0.9, "presence_penalty": 0.1, "seed": 0, "logprobs": 1}


async def warm_up(app: FastAPI, settings: Settings) -> None:
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://warm-up") as client:

        async def ask(subject: str, fields: dict[str, Any], harmless: str = "") -> None:
            body = {"prompt": "Hello", "schema_in_prompt": False, **fields}
            error = (await client.post("/v1/completions", json=body)).json().get("error")
            if error and error["code"] != harmless:
                raise StartError(f"{subject} failed: {error['message']}")

        # A fixed record and an open string, which go to different grammar engines.
        for field, n in (({"type": "boolean"}, 1), ({"type": "string", "maxLength": 100}, 2)):
            fields = {"json_schema": _record(field), "max_tokens": 12, "close_on_limit": True, "n": n}
            await ask("the warm-up request", fields | _SAMPLING)
        await ask("the warm-up of scoring", {"json_schema": _record({"type": "boolean"}), "score_fields": True})
        for name, constraint in settings.precompile:
            # One token is enough to have it compiled and cached.
            await ask(f"compiling {name}", constraint | {"max_tokens": 1}, harmless="limit_too_small")


def _record(field: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": {"a": field}, "required": ["a"]}
