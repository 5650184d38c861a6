"""What every request passes on its way in and out: its id, the key, admission, and its line in the log."""

import asyncio
import hashlib
import hmac
import logging
import re
import time
from collections.abc import Sequence
from contextlib import suppress

from fastapi import FastAPI
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from strictserve.api.errors import anthropic_error, as_api_error, as_response, is_anthropic
from strictserve.api.intake import CLIENT_CLOSED_REQUEST
from strictserve.api.replies import LAST_EVENT, encode_event
from strictserve.core import metrics
from strictserve.core.admission import Admission, RequestContext, current_request, shutting_down
from strictserve.core.errors import ApiError

logger = logging.getLogger(__name__)

_SAFE_ID = re.compile(r"[!-~]{1,128}")
_POLLED = {"/health", "/ready", "/metrics"}
_KEYED = ("/v1", "/tokenize", "/detokenize")
_STORE_ONLY = ("/v1/files", "/v1/batches", "/v1/responses/")
_LAST_WORDS_SECONDS = 2
# A proxy refuses a reply whose headers pass a few kilobytes.
_IGNORED_CHARACTERS = 2000


class RequestMiddleware:
    def __init__(self, app: FastAPI, admission: Admission, api_keys: Sequence[str], strict_fields: bool) -> None:
        self._strict_fields = strict_fields
        self._app = app
        self._admission = admission
        self._key_digests = [hashlib.sha256(key.encode()).digest() for key in api_keys]
        self._paths = {getattr(route, "path", None) for route in app.routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.monotonic()
        headers = Headers(scope=scope)
        offered_id = headers.get("x-request-id", "")
        context = RequestContext(offered_id) if _SAFE_ID.fullmatch(offered_id) else RequestContext()
        context.strict_fields = self._strict_fields
        reply = _Reply(context, send, scope["path"])
        token = current_request.set(context)
        try:
            await self._pass(scope, headers, context, receive, reply)
        except Exception as error:
            # The app raises an unexpected error again after it has answered it.
            if not reply.is_complete:
                with suppress(TimeoutError):  # A client that reads nothing must not hold its request open.
                    async with asyncio.timeout(_LAST_WORDS_SECONDS):
                        await reply.fail(as_api_error(error), scope, receive)
        finally:
            if scope["path"] not in _POLLED:
                self._record(scope, context, reply, time.monotonic() - began)
            current_request.reset(token)

    async def _pass(
        self, scope: Scope, headers: Headers, context: RequestContext, receive: Receive, send: Send
    ) -> None:
        if scope["path"] == "/ready" and not self._admission.is_ready:
            raise shutting_down()
        if scope["path"].startswith(_KEYED):
            address, *_ = scope.get("client") or ("",)
            context.api_key_number = self._key_number(headers)
            context.caller = f"{context.api_key_number} {address}"
            if scope["method"] == "POST":
                async with self._admission.admit(context, needs_engine=not scope["path"].startswith(_STORE_ONLY)):
                    return await self._app(scope, receive, send)
        return await self._app(scope, receive, send)

    def _key_number(self, headers: Headers) -> int:
        if not self._key_digests:
            return 0
        scheme, _, key = headers.get("authorization", "").partition(" ")
        offered = [key] * (scheme.lower() == "bearer") + headers.getlist("x-api-key")[:1]
        for key in offered:
            # Digests have one length, so the time taken says nothing about the key's either.
            digest = hashlib.sha256(key.strip().encode("latin-1")).digest()
            if any(matches := [hmac.compare_digest(digest, known) for known in self._key_digests]):
                return matches.index(True)
        message = "The API key is wrong." if offered else "Send the API key as Authorization: Bearer KEY, or x-api-key."
        raise ApiError(message, code="invalid_api_key", status=401, headers={"WWW-Authenticate": "Bearer"})

    def _record(self, scope: Scope, context: RequestContext, reply: "_Reply", seconds: float) -> None:
        # Never the path as it was sent: that is the caller's text, and would make labels without end.
        route = scope["path"] if scope["path"] in self._paths else getattr(scope.get("route"), "path", "other")
        status = reply.status if reply.is_complete else CLIENT_CLOSED_REQUEST
        metrics.requests.labels(route, status).inc()
        if status < 400:
            metrics.request_seconds.labels(route).observe(seconds)
        fields = {"method": scope["method"], "route": route, "status": status, "seconds": round(seconds, 3)}
        if failure := context.failure:
            fields["cause"] = metrics.count_error(failure.code or f"http_{failure.status}", failure.status)
        if context.ignored:
            fields["ignored"] = _ignored(context)
            for name in list(context.ignored) if status < 400 else ():
                metrics.count_ignored(name)
        logger.info("request", extra={"fields": fields})


def _ignored(context: RequestContext) -> str:
    names = ",".join(list(context.ignored.values()))
    return names if len(names) <= _IGNORED_CHARACTERS else names[:_IGNORED_CHARACTERS].rpartition(",")[0] + ",..."


class _Reply:
    """Sends a response on with its request's id, and remembers how far it got."""

    def __init__(self, context: RequestContext, send: Send, path: str) -> None:
        self._path = path
        self.status = 0
        self.is_complete = False
        self._is_event_stream = False
        self._ticket = context
        self._send = send

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            headers["x-request-id"] = self._ticket.request_id
            if is_anthropic(self._path):
                headers["request-id"] = self._ticket.request_id
            if self._ticket.ignored:
                headers["x-strictserve-ignored"] = _ignored(self._ticket)
            await self._send(message)
            self.status = message["status"]
            self._ticket.has_replied = True
            self._is_event_stream = headers.get("content-type", "").startswith("text/event-stream")
        else:
            await self._send(message)
            self.is_complete = not message.get("more_body")

    async def fail(self, failure: ApiError, scope: Scope, receive: Receive) -> None:
        if not self._ticket.has_replied:
            await as_response(failure, self._path)(scope, receive, self)
        elif self._is_event_stream:
            event = encode_event(failure.body()) + LAST_EVENT
            if is_anthropic(self._path):
                event = encode_event(anthropic_error(failure), "error")
            await self({"type": "http.response.body", "body": event})
