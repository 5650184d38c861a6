"""The last check: an independent validator sees every finished answer before it may end with `stop`."""

import logging

from strictserve.core import metrics
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError
from strictserve.workers.checking import Checker
from strictserve.workers.pool import Caps, Overrun, WorkerPool

logger = logging.getLogger(__name__)

CHECK_CAPS = Caps(seconds=10, memory_bytes=1 << 30)


class OutputValidator:
    def __init__(self) -> None:
        self._pool = WorkerPool(Checker, (), CHECK_CAPS)

    async def require_valid(self, constraint: Constraint, answer: str) -> dict[str, str] | None:
        """Gives a template's slots, which the check finds on its way."""
        status = 500
        try:
            problem, slots = await self._pool.call(constraint.schema, answer, constraint.kind)
        except Overrun as overrun:
            problem, status = f"validating it {overrun}", 400  # A retry would cost as much again.
        except Exception as error:
            problem = f"the validator failed: {error!r}"
        if problem is not None:
            raise self.failure(constraint.param, problem, status)
        return slots

    def failure(self, param: str, problem: str, status: int = 500) -> ApiError:
        metrics.last_check_failures.inc()
        logger.error("An answer failed the last check")
        message = f"The answer did not pass the last check against {param}: {problem}."
        return ApiError(message, param=param, code="last_check_failed", status=status)

    async def close(self) -> None:
        await self._pool.close()
