"""The requests of running batches, as a queue that all replicas share.

Claiming a request hides it for the length of a lease, which its replica keeps renewing. The requests of a replica that
dies therefore come back by themselves. A request may run twice, but it gets only one result, because one transaction
both removes it from the queue and saves that result.
"""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, insert, select, update

from strictserve.store.database import Database
from strictserve.store.owned import Query, Record
from strictserve.store.tables import batch_requests, batch_results, batches, replicas

LEASE_SECONDS = 20.0
ANNOUNCEMENT_SECONDS = 900


@dataclass(frozen=True)
class Claimed:
    batch_id: str
    line: int
    failures: int
    custom_id: str
    body: bytes


@dataclass(frozen=True)
class Result:
    line: int
    is_error: bool
    text: bytes
    tokens: Counter[str]
    """By the names of the batch's columns."""


class BatchQueue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def announce(self, replica_id: str, models: Sequence[str]) -> None:
        """Tells the other replicas which models this one serves for a while. An empty list withdraws that."""
        now = int(time.time())
        with self._database.writing() as connection:
            connection.execute(delete(replicas).where((replicas.c.id == replica_id) | (replicas.c.expires_at <= now)))
            if models:
                row = {"id": replica_id, "models": list(models), "expires_at": now + ANNOUNCEMENT_SECONDS}
                connection.execute(insert(replicas).values(row))

    def replicas_by_model(self) -> Counter[str]:
        with self._database.reading() as connection:
            served = connection.scalars(select(replicas.c.models).where(replicas.c.expires_at > int(time.time())))
            return Counter(model for models in served for model in models)

    def running(self, owners: Collection[str], models: Collection[str]) -> list[Record]:
        """The oldest first."""
        batch = batches.c
        waiting = (batch.total - batch.completed - batch.failed).label("unfinished")
        query = select(batch.id, batch.owner, batch.endpoint, batch.model, batch.in_progress_at, waiting).where(
            batch.status == "in_progress", batch.owner.in_(owners), batch.model.in_(models)
        )
        with self._database.reading() as connection:
            return list(connection.execute(query.order_by(batch.id)))

    def claim(self, batch_id: str, most: int) -> list[Claimed]:
        request, now = batch_requests.c, time.time()
        query = (
            select(request.batch_id, request.line, request.failures, request.custom_id, request.body)
            .where(request.batch_id == batch_id, request.available_at <= now)
            .order_by(request.sort_key, request.line)
            .limit(most)
            .with_for_update(skip_locked=True)
        )
        with self._database.writing() as connection:
            claimed = [Claimed(*row) for row in connection.execute(query)]
            if claimed:
                lines = request.line.in_([each.line for each in claimed])
                change = update(batch_requests).where(request.batch_id == batch_id, lines)
                connection.execute(change.values(available_at=time.time() + LEASE_SECONDS))
        return claimed

    def hide(self, batch_id: str, lines: Collection[int], seconds: float, has_failed: bool = False) -> None:
        """Makes claimed requests available again after `seconds`. This renews a lease, or gives the requests back."""
        request = batch_requests.c
        values: dict[str, Any] = {"available_at": time.time() + seconds, "failures": request.failures + int(has_failed)}
        # Waiting for another replica's row locks could deadlock, and that replica is changing those rows anyway.
        unlocked = _lines(batch_id, lines).with_for_update(skip_locked=True)
        with self._database.writing() as connection:
            found = request.line.in_(connection.scalars(unlocked).all())
            connection.execute(update(batch_requests).where(request.batch_id == batch_id, found).values(values))

    def finish(self, batch_id: str, results: Sequence[Result]) -> bool:
        """Saves the results of requests that have none yet. Returns whether these were the batch's last."""
        request, by_line = batch_requests.c, {result.line: result for result in results}
        with self._database.writing() as connection:
            running = select(batches).where(batches.c.id == batch_id, batches.c.status == "in_progress")
            if (batch := connection.execute(running.with_for_update(key_share=True)).first()) is None:
                return False
            removal = delete(batch_requests).where(request.batch_id == batch_id, request.line.in_(by_line))
            if not (new := [by_line[line] for line in connection.scalars(removal.returning(request.line))]):
                return False
            rows = [{"line": each.line, "is_error": each.is_error, "text": each.text} for each in new]
            connection.execute(insert(batch_results).values(batch_id=batch_id), rows)
            added = sum((each.tokens for each in new), Counter(bytes=sum(len(each.text) for each in new)))
            added.update("failed" if each.is_error else "completed" for each in new)
            values = {name: batch._mapping[name] + count for name, count in added.items()}
            if is_last := batch.completed + batch.failed + len(new) == batch.total:
                values |= {"status": "finalizing", "finalizing_at": int(time.time())}
            connection.execute(update(batches).where(batches.c.id == batch_id).values(values))
            return bool(is_last)


def _lines(batch_id: str, lines: Collection[int]) -> Query:
    request = batch_requests.c
    return select(request.line).where(request.batch_id == batch_id, request.line.in_(lines))
