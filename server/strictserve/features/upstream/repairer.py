"""Turns one text of the upstream's into a valid one."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from strictserve.chat.renderer import Renderer
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError
from strictserve.core.tasks import all_or_none
from strictserve.features.upstream import errors
from strictserve.features.upstream.outgoing import UpstreamRequest
from strictserve.features.upstream.repair.changes import Change
from strictserve.features.upstream.repair.outcomes import NoRoom, Repair, Task
from strictserve.features.upstream.repair.prose import Refusal
from strictserve.features.upstream.repair.worker import RepairWorker
from strictserve.features.upstream.writer import Writer, Written
from strictserve.serving.generator import Generator
from strictserve.workers.pool import Overrun
from strictserve_grammar import ConstraintError

_TASKS_AT_ONCE = 8


@dataclass(frozen=True)
class Repaired:
    text: str
    changes: list[Change] = field(default_factory=list)
    """Empty if the upstream's text was valid."""
    closed_early: bool = False
    slots: dict[str, str] | None = None


class Repairer:
    def __init__(self, generator: Generator, renderer: Renderer) -> None:
        self._validator = generator.validator
        self._writer = Writer(generator.engine, renderer)
        self._pool = generator.workers.grammar

    async def repair(
        self, request: UpstreamRequest, constraint: Constraint, original: str, is_cut: bool, may_refuse: bool
    ) -> Repaired:
        """`may_refuse` says that the original is a message, whose words may be a refusal."""
        problem, slots = await self._call("check", constraint.schema, original, constraint.kind)
        if problem is None:
            return Repaired(original, slots=slots)

        arguments = (constraint.kind, constraint.schema, original, is_cut, self._writer.room(request), may_refuse)
        try:
            if constraint.kind == "json_schema":
                with suppress(ConstraintError, NoRoom):  # The wary repair below asks for less.
                    repaired = await self._carry_out(
                        request, constraint, original, await self._call("repair", *arguments)
                    )
                    if (await self._call("check", constraint.schema, repaired.text, constraint.kind))[0] is None:
                        return repaired
            repaired = await self._carry_out(
                request, constraint, original, await self._call("repair", *arguments, True)
            )
        except NoRoom as lack:
            raise _not_repaired(f"the local model's context has no room for the {lack} tokens that it takes") from None
        except ConstraintError as error:
            raise _not_repaired(str(error).rstrip(".")) from None
        slots = (await self._validator.require_valid(constraint, repaired.text)).slots
        return Repaired(repaired.text, repaired.changes, repaired.closed_early, slots)

    async def calls_in(self, text: str, is_cut: bool) -> list[tuple[str, str]]:
        calls: list[tuple[str, str]] = await self._call("calls_in", text, is_cut)
        return calls

    async def _carry_out(
        self, request: UpstreamRequest, constraint: Constraint, original: str, repair: Repair
    ) -> Repaired:
        if repair.answer is not None:
            return Repaired(repair.answer, repair.changes)
        lanes = asyncio.Semaphore(_TASKS_AT_ONCE)

        async def write(task: Task) -> Written:
            async with lanes:
                return await self._writer.write(request, constraint, original, task)

        written = await all_or_none(map(write, repair.tasks))
        texts = [each.text for each in written]
        text = await self._call("assemble", repair.sketch, texts) if repair.sketch else texts[0]
        return Repaired(text, repair.changes, any(each.closed_early for each in written))

    async def _call(self, *arguments: Any) -> Any:
        try:
            return await self._pool.call(RepairWorker, *arguments)
        except Refusal as refusal:
            raise errors.refused(str(refusal)) from None
        except Overrun as overrun:
            raise _not_repaired(f"that {overrun}") from None
        except RecursionError:
            raise _not_repaired("it is nested too deeply") from None


def _not_repaired(cause: str) -> ApiError:
    return errors.UpstreamError(f"The upstream's answer could not be repaired: {cause}.", "repair_failed")
