"""The last check: an independent validator sees every finished answer before it may end with `stop`."""

import logging

from strictserve import metrics
from strictserve.constraints import Constraint
from strictserve.errors import ApiError
from strictserve.isolation.pool import Caps, Overrun, WorkerPool
from strictserve.isolation.validating import AnswerValidator

logger = logging.getLogger(__name__)

CHECK_CAPS = Caps(seconds=10, memory_bytes=1 << 30)


class LastCheck:
    def __init__(self) -> None:
        self._pool = WorkerPool(AnswerValidator, (), CHECK_CAPS)

    async def require_valid(self, constraint: Constraint, answer: str) -> None:
        status = 500
        try:
            fault = await self._pool.call(constraint.schema, answer)
        except Overrun as overrun:
            fault, status = f"validating it {overrun}", 400  # A retry would cost as much again.
        except Exception as error:
            fault = f"the validator failed: {error!r}"
        if fault is not None:
            metrics.last_check_failures.inc()
            logger.error("An answer failed the last check")
            raise ApiError(
                f"The answer did not pass the last check against the schema: {fault}.",
                param=constraint.param,
                code="last_check_failed",
                status=status,
            )

    async def close(self) -> None:
        await self._pool.close()
