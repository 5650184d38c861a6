"""The steps of a batch that one replica takes alone: validating its input file, and writing its output files.

A step is many short transactions, so that it never keeps other writers waiting. Each of them first renews the step's
lease. If the replica dies, another begins the step again when the lease has run out.
"""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, delete, insert, select, update

from strictserve.store import batch_queue
from strictserve.store.database import Database
from strictserve.store.files import Files
from strictserve.store.owned import Record
from strictserve.store.tables import batch_requests, batch_results, batches

_PAGE_ROWS = 200


class LeaseLost(Exception):
    """The batch was cancelled, or another replica has taken the step over."""


class Step:
    def __init__(self, database: Database, files: Files, batch: Record) -> None:
        self.batch = batch
        self._database = database
        self._files = files

    @classmethod
    def take(cls, database: Database, files: Files) -> "Step | None":
        """The oldest step that is due, if there is one."""
        batch, now = batches.c, time.time()
        is_overdue = batch.status.in_(("validating", "in_progress")) & (batch.expires_at <= int(now))
        is_due = batch.status.in_(("validating", "finalizing", "cancelling")) | is_overdue
        query = select(batch.id, is_overdue).where(is_due, batch.leased_until <= now).order_by(batch.id).limit(1)
        with database.reading() as connection:
            if connection.execute(query).first() is None:
                return None
        with database.writing() as connection:
            if (due := connection.execute(query.with_for_update(skip_locked=True)).first()) is None:
                return None
            batch_id, has_expired = due
            values = {"lease": secrets.token_hex(8), "leased_until": time.time() + batch_queue.LEASE_SECONDS}
            if has_expired:
                values |= {"status": "finalizing", "finalizing_at": int(now)}
            change = update(batches).where(batch.id == batch_id).values(values)
            return cls(database, files, connection.execute(change.returning(batches)).one())

    def read_input(self) -> Iterator[bytes]:
        for chunk in self._files.read(self.batch.input_file_id):
            with self._transaction():
                pass
            yield chunk

    def clear_requests(self) -> None:
        with self._transaction() as connection:
            connection.execute(delete(batch_requests).where(batch_requests.c.batch_id == self.batch.id))

    def add_requests(self, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            with self._transaction() as connection:
                connection.execute(insert(batch_requests).values(batch_id=self.batch.id), rows)

    def start(self, model: str, total: int) -> None:
        with self._transaction() as connection:
            self._move_to(connection, "in_progress", model=model, total=total)

    def results(self, are_errors: bool) -> Iterator[list[Record]]:
        return self._pages(batch_results, "text", batch_results.c.is_error == are_errors)

    def unanswered(self) -> Iterator[list[Record]]:
        return self._pages(batch_requests, "custom_id")

    def write_file(self, kind: str, chunks: Iterator[bytes]) -> str:
        return self._files.write(self.batch.owner, f"{self.batch.id}_{kind}.jsonl", "batch_output", chunks)

    def end(self, status: str, file_ids: Mapping[str, str], **values: Any) -> None:
        """The files appear with the new status, in one transaction. `Batches.sweep` then removes the batch's rows."""
        with self._transaction() as connection:
            for file_id in file_ids.values():
                self._files.publish(connection, file_id, self.batch.output_seconds)
            self._move_to(connection, status, **file_ids, **values)

    def _pages(self, table: Table, column: str, *conditions: ColumnElement[bool]) -> Iterator[list[Record]]:
        """In the order of the input file."""
        query = select(table.c.line, table.c[column]).where(table.c.batch_id == self.batch.id, *conditions)
        after = 0
        while True:
            with self._transaction() as connection:
                page = connection.execute(query.where(table.c.line > after).order_by("line").limit(_PAGE_ROWS)).all()
            if not page:
                return
            after = page[-1].line
            yield list(page)

    def _move_to(self, connection: Connection, status: str, **values: Any) -> None:
        values |= {"status": status, f"{status}_at": int(time.time()), "lease": None, "leased_until": 0}
        connection.execute(update(batches).where(batches.c.id == self.batch.id).values(values))

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        renewal = update(batches).where(batches.c.id == self.batch.id, batches.c.lease == self.batch.lease)
        with self._database.writing() as connection:
            if not connection.execute(renewal.values(leased_until=time.time() + batch_queue.LEASE_SECONDS)).rowcount:
                raise LeaseLost
            yield connection
