"""The server's own settings. vLLM's flags are read in `engine.config`."""

from dataclasses import dataclass, field
from typing import Any

from strictserve.core.store_settings import StoreSettings
from strictserve.core.upstream_target import UpstreamTarget

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    chat_template: str | None = None
    close_on_limit: bool = False
    strict_fields: bool = False
    behind_router: bool = False
    jump_forward: bool = True
    drafts: bool = True
    grammar_cache_bytes: int = 128 << 20
    reasoning_parser: str | None = None
    upstream: UpstreamTarget | None = None
    store: StoreSettings | None = None
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    max_queue: int = 1024
    request_seconds: float = 900
    drain_delay_seconds: float = 0
    grace_seconds: float = 20
    precompile: tuple[tuple[str, dict[str, Any]], ...] = ()
    """Each file's name, and the request fields that state its constraint."""
    log_format: str = "text"
