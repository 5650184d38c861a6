"""What a report holds."""

from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    """`pointer` points into the schema."""

    severity: Severity
    code: str
    pointer: str
    message: str
    fix: str


@dataclass(frozen=True)
class ScoredField:
    """`pointer` points into the document."""

    pointer: str
    candidates: int


@dataclass
class Report:
    """A figure is null if the schema is refused, or if a finding says why it was not measured."""

    enforcement: Literal["exact", "narrowed", "refused"] = "refused"
    compile_ms: float | None = None
    memory_bytes: int | None = None
    min_tokens: int | None = None
    forced_share: float | None = None
    shapes: int | None = None
    optional_fields: list[str] = field(default_factory=list)
    scored_fields: list[ScoredField] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    graph: str | None = None
