"""The last check: an independent validator sees every finished answer before it may end with `stop`."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from strictserve.core import metrics
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import Source, Span
from strictserve.workers.checking import SourceChecker
from strictserve.workers.handle import WorkerLost
from strictserve.workers.pool import Overrun, WorkerPool

logger = logging.getLogger(__name__)


class Verdict(NamedTuple):
    problem: str | None
    slots: dict[str, str] | None = None
    """The values of a template's slots."""
    spans: dict[str, Span] | None = None
    status: int = 500


class OutputValidator:
    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool

    async def require_valid(self, constraint: Constraint, answer: str, sources: Sequence[Source] = ()) -> Verdict:
        verdict = await self.check(constraint, answer, sources)
        if verdict.problem is not None:
            raise self.failure(constraint.param, verdict.problem, verdict.status)
        return verdict

    async def check(self, constraint: Constraint, answer: str, sources: Sequence[Source]) -> Verdict:
        """A verdict is always about the answer. If the validator itself fails, this raises an ApiError with a 5xx."""
        texts = [source.text for source in sources if constraint.may_need_sources]
        try:
            problem, slots, places = await self._pool.call(
                SourceChecker, constraint.schema, answer, constraint.kind, texts
            )
        except Overrun as overrun:
            return Verdict(f"validating it {overrun}", status=400)  # A retry would cost as much again.
        except WorkerLost:
            raise
        except Exception as error:
            raise self.failure(constraint.param, f"the validator failed: {error!r}") from error
        spans = {pointer: sources[number].span(start, end) for pointer, (number, start, end) in places.items()}
        return Verdict(
            problem, slots, spans if constraint.may_need_sources and constraint.kind == "json_schema" else None
        )

    def failure(self, param: str, problem: str, status: int = 500) -> ApiError:
        metrics.last_check_failures.inc()
        logger.error("An answer failed the last check")
        message = f"The answer did not pass the last check against {param}: {problem}."
        return ApiError(message, param=param, code="last_check_failed", status=status)
