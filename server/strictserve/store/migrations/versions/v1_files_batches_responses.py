"""Creates the tables for files, batches and responses."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    _create_files()
    _create_batches()
    _create_responses()


def _part_of(table: str, column: str) -> sa.Column[str]:
    return sa.Column(column, sa.String, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), primary_key=True)


def _create_files() -> None:
    op.create_table(
        "files",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("owner", sa.String, nullable=False),
        sa.Column("purpose", sa.String, nullable=False),
        sa.Column("filename", sa.JSON, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        sa.Column("is_ready", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False, index=True),
        sa.Index("ix_files_owner", "owner", "id"),
    )
    op.create_table(
        "file_chunks",
        _part_of("files", "file_id"),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )


def _create_batches() -> None:
    op.create_table(
        "batches",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("owner", sa.String, nullable=False),
        sa.Column("status", sa.String, nullable=False, index=True),
        sa.Column("endpoint", sa.String, nullable=False),
        sa.Column("model", sa.String, nullable=False),
        sa.Column("input_file_id", sa.String, nullable=False),
        sa.Column("output_file_id", sa.String),
        sa.Column("error_file_id", sa.String),
        sa.Column("output_seconds", sa.Integer),
        sa.Column("metadata", sa.JSON),
        sa.Column("errors", sa.JSON),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("total", "completed", "failed")),
        *(
            sa.Column(f"{name}_tokens", sa.BigInteger, nullable=False)
            for name in ("input", "cached", "output", "reasoning")
        ),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        sa.Column("lease", sa.String),
        sa.Column("leased_until", sa.Double, nullable=False),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.Column("kept_until", sa.BigInteger, nullable=False),
        *(
            sa.Column(f"{status}_at", sa.BigInteger)
            for status in ("in_progress", "finalizing", "completed", "failed", "expired", "cancelling", "cancelled")
        ),
        sa.Index("ix_batches_owner", "owner", "id"),
    )
    op.create_table(
        "batch_requests",
        _part_of("batches", "batch_id"),
        sa.Column("line", sa.Integer, primary_key=True),
        sa.Column("sort_key", sa.LargeBinary, nullable=False),
        sa.Column("available_at", sa.Double, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("custom_id", sa.JSON, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Index("ix_batch_requests_order", "batch_id", "sort_key", "line"),
    )
    op.create_table(
        "batch_results",
        _part_of("batches", "batch_id"),
        sa.Column("line", sa.Integer, primary_key=True),
        sa.Column("is_error", sa.Boolean, nullable=False),
        sa.Column("text", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "replicas",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("models", sa.JSON, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
    )


def _create_responses() -> None:
    op.create_table(
        "responses",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("owner", sa.String, nullable=False),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("has_events", sa.Boolean, nullable=False),
        sa.Column("leased_until", sa.Double, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.Column("response", sa.JSON, nullable=False),
        sa.Index("ix_responses_expires_at", "expires_at", "bytes"),
    )
    op.create_table(
        "response_items",
        _part_of("responses", "response_id"),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("id", sa.String, nullable=False, index=True),
        sa.Column("is_output", sa.Boolean, nullable=False),
        sa.Column("item", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "response_events",
        _part_of("responses", "response_id"),
        sa.Column("sequence_number", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
