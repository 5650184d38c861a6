"""Where the store is, and its limits."""

from dataclasses import dataclass, field

URL_VARIABLE = "STRICTSERVE_STORE"
DEFAULT_GIB = 10
DEFAULT_DAYS = 30


@dataclass(frozen=True)
class StoreSettings:
    url: str = field(repr=False)
    files: str | None = None
    """A folder or an s3:// address for the bodies of files."""
    max_bytes: int = DEFAULT_GIB << 30
    retention_seconds: int = DEFAULT_DAYS * 86400
