"""OpenAI's Files API."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import ValidationError
from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from strictserve.api.errors import invalid_field
from strictserve.api.fields import ApiModel, read_request
from strictserve.api.intake import CLIENT_CLOSED_REQUEST
from strictserve.api.replies import Json
from strictserve.api.services import Services
from strictserve.api.stored import ExpiresAfter, Order, as_list
from strictserve.core.errors import ApiError
from strictserve.store.bodies import CHUNK_BYTES
from strictserve.store.owned import Page, Record

MAX_FILE_BYTES = 200 << 20

_FORM_BYTES = 64 << 10
_MAX_NAME_CHARACTERS = 1024
# Each copy into the store takes one of the store's threads for its whole length.
_COPIES_AT_ONCE = 2


class FileFields(ApiModel):
    purpose: Literal["batch", "assistants", "fine-tune", "vision", "user_data", "evals"]
    expires_after: ExpiresAfter | None = None


_UPLOAD_SCHEMA = {
    "type": "object",
    "required": ["file", "purpose"],
    "properties": {
        "file": {"type": "string", "format": "binary"},
        "purpose": FileFields.model_json_schema()["properties"]["purpose"],
        **{f"expires_after[{name}]": each for name, each in ExpiresAfter.model_json_schema()["properties"].items()},
    },
}


def routes(services: Services) -> APIRouter:
    router = APIRouter()
    storage = services.storage
    copying = asyncio.Semaphore(_COPIES_AT_ONCE)
    upload_body = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _UPLOAD_SCHEMA}}}}

    @router.post("/v1/files", openapi_extra=upload_body)
    async def create_file(request: Request) -> Response:
        store = storage.require()
        try:
            form = await _read_form(request)
        except ClientDisconnect:
            return Response(status_code=CLIENT_CLOSED_REQUEST)
        try:
            file, fields = _file_of(form), _fields_of(form)
            name = (file.filename or "")[:_MAX_NAME_CHARACTERS].encode(errors="replace").decode()
            chunks = iter(partial(file.file.read, CHUNK_BYTES), b"")
            seconds = fields.expires_after.seconds if fields.expires_after else None
            async with copying:
                saved = await store.run_long(
                    store.files.upload, storage.owner(), name, fields.purpose, chunks, file.size or 0, seconds
                )
            return JSONResponse(_as_file(saved))
        finally:
            await form.close()

    @router.get("/v1/files")
    async def list_files(
        after: str | None = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
        order: Order = "desc",
        purpose: str | None = None,
    ) -> Response:
        store = storage.require()
        files, has_more = await store.run(store.files.page, storage.owner(), Page(limit, after, order), purpose)
        return JSONResponse(as_list([_as_file(file) for file in files], has_more))

    @router.get("/v1/files/{file_id}")
    async def retrieve_file(file_id: str) -> Json:
        store = storage.require()
        return _as_file(await store.run(store.files.get, storage.owner(), file_id))

    @router.get("/v1/files/{file_id}/content")
    async def download_file(file_id: str) -> Response:
        store = storage.require()
        file = await store.run(store.files.get, storage.owner(), file_id)
        read = partial(next, store.files.read(file_id), b"")

        async def chunks(chunk: bytes) -> AsyncGenerator[bytes]:
            while chunk:
                yield chunk
                chunk = await store.run_long(read)

        # With the length, a client can tell a download that broke off. A browser must not show the file as a page.
        headers = {"Content-Length": str(file.bytes), "Content-Disposition": "attachment"}
        # The first chunk is read before the status is sent, so that a missing body is not inside a 200.
        return StreamingResponse(chunks(await store.run_long(read)), 200, headers, "application/octet-stream")

    @router.delete("/v1/files/{file_id}")
    async def delete_file(file_id: str) -> Json:
        store = storage.require()
        await store.run(store.files.delete, storage.owner(), file_id)
        return {"id": file_id, "object": "file", "deleted": True}

    return router


async def _read_form(request: Request) -> FormData:
    """The file goes to a private temporary file as it arrives, and never into memory whole."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise ApiError("Send the file as multipart/form-data, as `curl -F file=@PATH` does.", code="invalid_form")
    with suppress(ValueError):
        _require_small(int(request.headers.get("content-length", "")) - _FORM_BYTES)

    async def limited() -> AsyncGenerator[bytes]:
        size = -_FORM_BYTES
        async for chunk in request.stream():
            _require_small(size := size + len(chunk))
            yield chunk

    try:
        return await MultiPartParser(request.headers, limited(), max_files=1, max_fields=32).parse()
    except (MultiPartException, FormParserError) as error:
        raise ApiError(f"The form cannot be read: {error}", code="invalid_form") from None


def _require_small(size: int) -> None:
    if size > MAX_FILE_BYTES:
        message = f"The file is larger than {MAX_FILE_BYTES >> 20} MiB. Split it into several batches."
        raise ApiError(message, param="file", code="file_too_large", status=413)


def _file_of(form: FormData) -> UploadFile:
    if not isinstance(file := form.get("file"), UploadFile):
        message = "file is required, as a part that has a filename. With curl, write file=@PATH."
        raise ApiError(message, param="file", code="missing_required_parameter")
    _require_small(file.size or 0)
    return file


def _fields_of(form: FormData) -> FileFields:
    fields: dict[str, Any] = {name: value for name, value in form.items() if name != "file"}
    if nested := [name for name in ("anchor", "seconds") if f"expires_after[{name}]" in fields]:
        fields["expires_after"] = {name: fields.pop(f"expires_after[{name}]") for name in nested}
    try:
        return read_request(FileFields, fields)
    except ValidationError as error:
        raise invalid_field(error.errors(include_url=False, include_input=False)) from None


def _as_file(file: Record) -> Json:
    names = ("id", "bytes", "created_at", "expires_at", "filename", "purpose")
    return {"object": "file", **{name: getattr(file, name) for name in names}, "status": "processed"}
