"""Makes a report in the grammar workers, under the caps that compiling has in the server."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from strictserve.core.sloppy_schemas import Correction
from strictserve.features.report.analysis import Analyst
from strictserve.features.report.model import Finding, Report, Severity
from strictserve.features.report.typos import sloppy
from strictserve.workers.pool import Overrun, WorkerPool
from strictserve_grammar import ConstraintError

MAX_FINDINGS_OF_A_KIND = 100
_SPLIT = "Simplify it, or split it over several requests."


class Checker:
    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool

    async def check(self, schema: str, graph: bool = False, corrections: Sequence[Correction] = ()) -> Report:
        """Takes the schema as JSON text, and what was corrected in the wrapper that it came in."""
        report, findings = Report(), list(sloppy(corrections))
        steps = ["lint"]
        program = None
        try:
            program, report.compile_ms, report.memory_bytes = await self._pool.call(Analyst, "compile", schema)
            steps += ["exactness", "structure", "shortest", "forcing", *["graph"] * graph]
            report.enforcement = "narrowed"  # Until it is shown to be exact.
        except ConstraintError as error:
            findings.append(Finding("error", "refused", error.pointer, f"{error.cause}.", error.hint or _SPLIT))
        except Overrun as overrun:
            findings.append(Finding("error", "too_costly", "", f"Compiling the schema {overrun}.", _SPLIT))
        for step in steps:
            try:
                figures, found = await self._pool.call(Analyst, step, schema, program)
            except Overrun as overrun:
                message = f"The report is incomplete, because its step `{step}` {overrun}."
                figures, found = {}, [Finding("warning", "not_measured", "", message, _SPLIT)]
            report, findings = replace(report, **figures), findings + found
        findings.sort(key=lambda finding: get_args(Severity).index(finding.severity))
        return replace(report, findings=list(_shortened(findings)))


def _shortened(findings: list[Finding]) -> Iterator[Finding]:
    totals, shown = Counter(finding.code for finding in findings), Counter[str]()
    for finding in findings:
        shown[finding.code] += 1
        if shown[finding.code] < MAX_FINDINGS_OF_A_KIND:
            yield finding
        elif shown[finding.code] == MAX_FINDINGS_OF_A_KIND:
            more = totals[finding.code] - MAX_FINDINGS_OF_A_KIND
            yield replace(finding, message=finding.message + f" {more:,} more of this kind are not shown." * bool(more))
