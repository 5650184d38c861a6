"""Runs each path that builds something on first use, which would otherwise stall the first callers."""

import time
from typing import Any

import httpx
from fastapi import FastAPI

from strictserve.core.errors import StartError
from strictserve.core.settings import Settings

# Each of these settings has kernels of its own on a GPU, and so have their combinations of top-k and top-p.
_SAMPLINGS: tuple[dict[str, Any], ...] = (
    {"temperature": 0},
    {"temperature": 0.7, "top_p": 0.9, "presence_penalty": 0.1, "seed": 0, "logprobs": 1},
    {"temperature": 0.7, "top_k": 20, "min_p": 0.01, "logit_bias": {"1": 1}},
    {"temperature": 0.7, "top_k": 20, "top_p": 0.9},
)
# The tokens of a prompt, and how many choices follow it. The scheduler fits its cost of a pass to such passes.
_PASS_SIZES = ((8, 1), (32, 4), (128, 16), (512, 32), (2048, 64))
# Once a size takes this long, the device is well past the point where tokens are free, and larger ones are left out.
_LONG_SECONDS = 0.3


async def warm_up(app: FastAPI, settings: Settings) -> None:
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://warm-up") as client:

        async def ask(subject: str, fields: dict[str, Any], harmless: str = "") -> None:
            body = {"prompt": "Hello", "schema_in_prompt": False, **fields}
            error = (await client.post("/v1/completions", json=body)).json().get("error")
            if error and error["code"] != harmless:
                raise StartError(f"{subject} failed: {error['message']}")

        # A fixed record, an open string and a regex each go to another grammar engine.
        for field, n in (({"type": "boolean"}, 1), ({"type": "string", "maxLength": 100}, 2)):
            fields = {"json_schema": _record(field), "max_tokens": 12, "close_on_limit": True, "n": n}
            await ask("the warm-up request", fields | _SAMPLINGS[1])
        await ask("the warm-up of regexes", {"regex": "[a-z ]+", "max_tokens": 2})
        await ask("the warm-up of scoring", {"json_schema": _record({"type": "boolean"}), "score_fields": True})
        for tokens, n in _PASS_SIZES:
            started = time.monotonic()
            # Each prompt starts with another token, so that none of it is found in the prefix cache.
            fields = {"prompt": [n] * tokens, "n": n, "max_tokens": 3, "ignore_eos": True}
            await ask("the timing of passes", fields, harmless="context_length_exceeded")
            if time.monotonic() - started > _LONG_SECONDS and n > 1:
                break
        for sampling in _SAMPLINGS:
            # A record's key is drafted, so these passes meet the sampler's kernels with drafts too.
            fields = {"json_schema": _record({"type": "boolean"}), "max_tokens": 12, "close_on_limit": True}
            # vLLM's own drafters refuse some of the settings.
            await ask("the warm-up of sampling", fields | sampling, harmless="invalid_value")
        for name, constraint in settings.precompile:
            # One token is enough to have it compiled and cached.
            await ask(f"compiling {name}", constraint | {"max_tokens": 1}, harmless="limit_too_small")


def _record(field: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": {"a": field}, "required": ["a"]}
