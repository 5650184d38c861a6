"""Batches as their owners see them."""

import time
from dataclasses import asdict, dataclass

from sqlalchemy import delete, insert, select, update

from strictserve.core.errors import ApiError
from strictserve.store.database import Database
from strictserve.store.files import find_file
from strictserve.store.owned import Page, Query, Record, find
from strictserve.store.quota import Quota
from strictserve.store.tables import ENDED, batch_requests, batch_results, batches, new_id

WINDOW_SECONDS = 24 * 3600

_PREFIX = "batch_"
# Deleting a whole batch at once would keep SQLite's other writers waiting for seconds.
_ROWS_A_SWEEP = 1000


@dataclass(frozen=True)
class NewBatch:
    input_file_id: str
    endpoint: str
    model: str
    """For lines that name none."""
    metadata: dict[str, str] | None = None
    output_seconds: int | None = None


class Batches:
    def __init__(self, database: Database, quota: Quota, retention_seconds: int) -> None:
        self._database = database
        self._quota = quota
        self._retention_seconds = retention_seconds

    def create(self, owner: str, batch: NewBatch) -> Record:
        now = int(time.time())
        with self._database.writing() as connection:
            try:
                file = find_file(connection, owner, batch.input_file_id)
            except ApiError as error:
                error.param = "input_file_id"
                raise
            if file.purpose != "batch":
                message = f"The input file must be uploaded with the purpose 'batch', not {file.purpose!r}."
                raise ApiError(message, param="input_file_id", code="invalid_value")
            self._quota.take_for_file(connection, file.bytes, "this batch's copy of its requests")
            row = {"id": new_id(_PREFIX), "owner": owner, "status": "validating", "bytes": file.bytes, **asdict(batch)}
            expires_at = now + WINDOW_SECONDS
            times = {"created_at": now, "expires_at": expires_at, "kept_until": expires_at + self._retention_seconds}
            return connection.execute(insert(batches).values(**row, **times).returning(batches)).one()

    def get(self, owner: str, batch_id: str) -> Record:
        with self._database.reading() as connection:
            return find(connection, _visible(owner), batches.c.id, batch_id, "batch")

    def page(self, owner: str, page: Page) -> tuple[list[Record], bool]:
        with self._database.reading() as connection:
            return page.read(connection, _visible(owner), batches.c.id, page.after_id(_PREFIX))

    def cancel(self, owner: str, batch_id: str) -> Record:
        with self._database.writing() as connection:
            batch = find(connection, _visible(owner).with_for_update(), batches.c.id, batch_id, "batch")
            if batch.status in ("cancelling", "cancelled"):
                return batch
            if batch.status not in ("validating", "in_progress"):
                message = f"The batch cannot be cancelled, because its status is already {batch.status!r}."
                raise ApiError(message, code="batch_not_cancellable", status=409, headers={"x-should-retry": "false"})
            # Taking the lease away stops a replica that is validating it.
            change = update(batches).values(
                status="cancelling", cancelling_at=int(time.time()), lease=None, leased_until=0
            )
            return connection.execute(change.where(batches.c.id == batch_id).returning(batches)).one()

    def sweep(self) -> int:
        """Removes some rows of batches that have ended, or else expired batches. Returns 0 when nothing is left."""
        ended = select(batches.c.id).where(batches.c.status.in_(ENDED), batches.c.bytes > 0).limit(1)
        with self._database.writing() as connection:
            if (batch_id := connection.scalar(ended.with_for_update(skip_locked=True))) is None:
                return connection.execute(delete(batches).where(batches.c.kept_until <= int(time.time()))).rowcount
            for table in (batch_requests, batch_results):
                some = select(table.c.line).where(table.c.batch_id == batch_id).limit(_ROWS_A_SWEEP)
                if lines := connection.scalars(some).all():
                    connection.execute(delete(table).where(table.c.batch_id == batch_id, table.c.line.in_(lines)))
                    return len(lines)
            return connection.execute(update(batches).where(batches.c.id == batch_id).values(bytes=0)).rowcount


def _visible(owner: str) -> Query:
    return select(batches).where(batches.c.owner == owner, batches.c.kept_until > int(time.time()))
