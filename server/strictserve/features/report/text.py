"""A report, for a person."""

import math
from collections.abc import Iterable

from strictserve.features.report.model import Report
from strictserve.features.report.shapes import MAX_SHAPES

_MAX_NAMED = 12
_VERDICTS = {
    "exact": "exactly",
    "narrowed": "yes, but narrowed: every answer is valid, and some valid ones are never written",
    "refused": "no: the server refuses this schema",
}


def as_text(report: Report) -> str:
    rows = {"Enforced": _VERDICTS[report.enforcement]}
    if report.compile_ms is not None and report.memory_bytes is not None:
        rows |= {"Compile time": f"{report.compile_ms:g} ms", "Memory": f"about {report.memory_bytes >> 10:,} KiB"}
    if report.min_tokens is not None:
        rows["Shortest document"] = f"{report.min_tokens:,} token{'s' * (report.min_tokens != 1)}"
    if report.forced_share is not None:
        rows["Forced tokens"] = f"about {report.forced_share:.0%}"
    if report.shapes is not None:
        rows["Shapes"] = _amount(report.shapes)
        rows["Optional fields"] = _some(report.optional_fields)
        rows["Can be scored"] = _some(f"{f.pointer or 'the root'} ({f.candidates:,})" for f in report.scored_fields)
    lines = [f"{name:<19}{value}" for name, value in rows.items()]
    for finding in report.findings:
        lines += ["", f"{finding.severity} at {finding.pointer or 'the root'}: {finding.message}", f"  {finding.fix}"]
    # A schema's names must not reach the terminal as control codes.
    return "\n".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)


def _amount(count: int) -> str:
    if count < 10**15:
        return f"{count:,}"
    return f"{'about' if count < MAX_SHAPES else 'at least'} 10^{round(math.log10(count))}"


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:_MAX_NAMED]) + " and more (see --json)" * (len(listed) > _MAX_NAMED) or "none"
