"""The upstream that the operator has named."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit, urlunsplit

from strictserve.core.errors import StartError

KEY_VARIABLE = "STRICTSERVE_UPSTREAM_API_KEY"
DEFAULT_SECONDS = 120.0

_ROUTE = "/chat/completions"


@dataclass(frozen=True)
class UpstreamTarget:
    url: str = field(repr=False)
    """Of its chat completions."""
    model: str
    key: str | None = field(default=None, repr=False)
    seconds: float = DEFAULT_SECONDS


def read_target(url: str | None, model: str | None, seconds: float = DEFAULT_SECONDS) -> UpstreamTarget | None:
    """No message here quotes the URL or the key."""
    if url is None and model is None:
        return None
    if not (url and model):
        raise StartError("--upstream-url and --upstream-model go together. Give both, or neither.")
    if not seconds:
        raise StartError("--upstream-timeout must be above 0.")
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not all("!" <= character <= "~" for character in key):
        raise StartError(f"{KEY_VARIABLE} holds a space or a character beyond ASCII. It takes the key alone.")
    return UpstreamTarget(_chat_url(url.strip()), model, key or None, seconds)


def _chat_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url
    except ValueError:
        is_sound = False
    if not is_sound:
        raise StartError("--upstream-url must be the base of an OpenAI-compatible API, as in https://example.com/v1.")
    if "@" in parts.netloc:
        raise StartError(f"--upstream-url must hold no user or password. Put the key in {KEY_VARIABLE}.")
    base = parts.path.rstrip("/").removesuffix(_ROUTE) if parts.path.strip("/") else "/v1"
    return urlunsplit(parts._replace(path=base + _ROUTE, fragment=""))
