"""The server's own settings. vLLM's flags are read in `engine.config`."""

from dataclasses import dataclass

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    chat_template: str | None = None
    close_on_limit: bool = False
    jump_forward: bool = True
    grammar_cache_bytes: int = 128 << 20
