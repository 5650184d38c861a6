"""The report on a schema."""

import asyncio
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from strictserve.api.intake import JsonRoute
from strictserve.api.services import Services
from strictserve.core.errors import ApiError
from strictserve.core.json_size import excess
from strictserve.core.sloppy_schemas import Correction
from strictserve.features.report.model import Report
from strictserve.features.report.wrappers import parse_json, schema_text


class CheckRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    document: Any = Field(alias="schema", description="A JSON Schema or a response_format, as a value or as JSON text")
    graph: bool = False
    model: str | None = None


def routes(services: Services) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/v1/schemas/check")
    async def check_schema(body: CheckRequest) -> Report:
        services.require_model(body.model)
        try:
            schema, corrections = await asyncio.to_thread(_read, body.document)
        except (ValueError, RecursionError) as error:
            raise ApiError(f"schema cannot be read: {error}.", param="schema", code="invalid_schema") from None
        return await services.checker.check(schema, body.graph, corrections)

    return router


def _read(document: Any) -> tuple[str, list[Correction]]:
    if isinstance(document, str):
        if too_many := excess(document.encode()):
            raise ValueError(f"it has {too_many}")
        document = parse_json(document.removeprefix("\ufeff"))
    return schema_text(document)
