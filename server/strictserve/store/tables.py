"""The tables as they are today. A change here needs a migration in `migrations/versions/`.

Times are seconds since the epoch. A caller's text goes into JSON or binary columns only, because PostgreSQL's text
type refuses the NUL character.
"""

import secrets
import time

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
)

metadata = MetaData()

files = Table(
    "files",
    metadata,
    Column("id", String, primary_key=True),
    Column("owner", String, nullable=False),
    Column("purpose", String, nullable=False),
    Column("filename", JSON, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    # The row is written before the body and deleted after it, so a crash never leaves a body that no row names.
    Column("is_ready", Boolean, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("expires_at", BigInteger, nullable=False, index=True),
    Index("ix_files_owner", "owner", "id"),
)

file_chunks = Table(
    "file_chunks",
    metadata,
    Column("file_id", ForeignKey("files.id", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

batches = Table(
    "batches",
    metadata,
    Column("id", String, primary_key=True),
    Column("owner", String, nullable=False),
    Column("status", String, nullable=False, index=True),
    Column("endpoint", String, nullable=False),
    # Until the file is validated, this is the model for lines that name none.
    Column("model", String, nullable=False),
    Column("input_file_id", String, nullable=False),
    Column("output_file_id", String),
    Column("error_file_id", String),
    Column("output_seconds", Integer),
    Column("metadata", JSON),
    Column("errors", JSON),
    *(Column(name, Integer, nullable=False, default=0) for name in ("total", "completed", "failed")),
    *(
        Column(f"{name}_tokens", BigInteger, nullable=False, default=0)
        for name in ("input", "cached", "output", "reasoning")
    ),
    # What its rows in batch_requests and batch_results take.
    Column("bytes", BigInteger, nullable=False),
    # Which replica is validating or finalizing it, and until when the others wait for that replica.
    Column("lease", String),
    Column("leased_until", Double, nullable=False, default=0),
    Column("created_at", BigInteger, nullable=False),
    # The end of its completion window. Its record stays until kept_until.
    Column("expires_at", BigInteger, nullable=False),
    Column("kept_until", BigInteger, nullable=False),
    *(
        Column(f"{status}_at", BigInteger)
        for status in ("in_progress", "finalizing", "completed", "failed", "expired", "cancelling", "cancelled")
    ),
    Index("ix_batches_owner", "owner", "id"),
)

ENDED = ("completed", "failed", "expired", "cancelled")
"""The statuses that a batch never leaves."""

# Each line of a running batch is in exactly one of the next two tables.
batch_requests = Table(
    "batch_requests",
    metadata,
    Column("batch_id", ForeignKey("batches.id", ondelete="CASCADE"), primary_key=True),
    Column("line", Integer, primary_key=True),
    Column("sort_key", LargeBinary, nullable=False),
    Column("available_at", Double, nullable=False, default=0),
    Column("failures", Integer, nullable=False, default=0),
    Column("custom_id", JSON, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("ix_batch_requests_order", "batch_id", "sort_key", "line"),
)

batch_results = Table(
    "batch_results",
    metadata,
    Column("batch_id", ForeignKey("batches.id", ondelete="CASCADE"), primary_key=True),
    Column("line", Integer, primary_key=True),
    Column("is_error", Boolean, nullable=False),
    Column("text", LargeBinary, nullable=False),
)

replicas = Table(
    "replicas",
    metadata,
    Column("id", String, primary_key=True),
    Column("models", JSON, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
)

responses = Table(
    "responses",
    metadata,
    Column("id", String, primary_key=True),
    Column("owner", String, nullable=False),
    Column("status", String, nullable=False),
    Column("has_events", Boolean, nullable=False),
    # The replica that runs a background response keeps moving this forward.
    Column("leased_until", Double, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
    Column("response", JSON, nullable=False),
    Index("ix_responses_expires_at", "expires_at", "bytes"),
)

# A response has its own copy of its whole conversation, so it does not depend on earlier ones, which expire first.
response_items = Table(
    "response_items",
    metadata,
    Column("response_id", ForeignKey("responses.id", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("id", String, nullable=False, index=True),
    Column("is_output", Boolean, nullable=False),
    Column("item", LargeBinary, nullable=False),
)

response_events = Table(
    "response_events",
    metadata,
    Column("response_id", ForeignKey("responses.id", ondelete="CASCADE"), primary_key=True),
    Column("sequence_number", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)


def new_id(prefix: str) -> str:
    """Ids sort by their age, so a page can follow an object that has since been deleted."""
    return f"{prefix}{time.time_ns() // 1000:014x}{secrets.token_hex(12)}"


def is_id(text: str) -> bool:
    """Whether a caller's text is plain enough to be compared with a text column."""
    return 0 < len(text) <= 128 and text.isascii() and text.isprintable()
