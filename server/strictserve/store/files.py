"""Uploaded files, and the output files of batches."""

import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress

from sqlalchemy import Connection, delete, insert, select, update

from strictserve.core.errors import ApiError
from strictserve.store.bodies import Bodies
from strictserve.store.database import Database
from strictserve.store.owned import Page, Query, Record, find
from strictserve.store.quota import Quota
from strictserve.store.tables import batches, files, is_id, new_id

_PREFIX = "file-"
# After this long, a body that is still not whole was left by a crash.
_WRITING_SECONDS = 3600


class BodyMissing(ApiError):
    def __init__(self, file_id: str) -> None:
        message = (
            f"The content of {file_id} is missing from the store, or is not whole. "
            "All replicas must have the same --store-files, and a folder must be one that they share."
        )
        super().__init__(message, code="file_content_missing", status=500)


class Files:
    def __init__(self, database: Database, bodies: Bodies, quota: Quota, retention_seconds: int) -> None:
        self._database = database
        self._bodies = bodies
        self._quota = quota
        self._retention_seconds = retention_seconds

    def upload(
        self, owner: str, filename: str, purpose: str, chunks: Iterable[bytes], size: int, seconds: int | None
    ) -> Record:
        file_id = self.write(owner, filename, purpose, chunks, size)
        with self._database.writing() as connection:
            return self.publish(connection, file_id, seconds)

    def write(self, owner: str, filename: str, purpose: str, chunks: Iterable[bytes], size: int | None = None) -> str:
        """Writes a file that nobody sees before `publish`.

        A file with no `size` holds a batch's results. The quota never refuses it, because that would lose work.
        """
        file_id, now, written = new_id(_PREFIX), int(time.time()), 0

        def counted() -> Iterator[bytes]:
            nonlocal written
            for chunk in chunks:
                written += len(chunk)
                yield chunk

        with self._database.writing() as connection:
            if size is not None:
                self._quota.take_for_file(connection, size, "this file")
            row = {"id": file_id, "owner": owner, "purpose": purpose, "filename": filename, "bytes": size or 0}
            times = {"created_at": now, "expires_at": now + _WRITING_SECONDS}
            connection.execute(insert(files).values(**row, **times, is_ready=False))
        try:
            self._bodies.write(file_id, counted())
        except Exception:
            self._update(file_id, expires_at=0)
            raise
        self._update(file_id, bytes=written)
        return file_id

    def publish(self, connection: Connection, file_id: str, seconds: int | None) -> Record:
        seconds = min(seconds or self._retention_seconds, self._retention_seconds)
        change = update(files).where(files.c.id == file_id).returning(files)
        return connection.execute(change.values(is_ready=True, expires_at=files.c.created_at + seconds)).one()

    def get(self, owner: str, file_id: str) -> Record:
        with self._database.reading() as connection:
            return find_file(connection, owner, file_id)

    def page(self, owner: str, page: Page, purpose: str | None) -> tuple[list[Record], bool]:
        if purpose and not is_id(purpose):
            return [], False
        query = _visible(owner).where(files.c.purpose == purpose) if purpose else _visible(owner)
        with self._database.reading() as connection:
            return page.read(connection, query, files.c.id, page.after_id(_PREFIX))

    def read(self, file_id: str) -> Generator[bytes]:
        """The body, whoever owns it, and even if it was deleted while a batch still needs it."""
        with self._database.reading() as connection:
            left = connection.scalar(select(files.c.bytes).where(files.c.id == file_id))
        if left is None:
            raise BodyMissing(file_id)
        with suppress(FileNotFoundError):
            for chunk in self._bodies.read(file_id):
                left -= len(chunk)
                yield chunk
        if left:
            raise BodyMissing(file_id)

    def delete(self, owner: str, file_id: str) -> None:
        self.get(owner, file_id)
        self._update(file_id, expires_at=0)
        self._quota.recount_soon()
        with suppress(OSError):  # The file is gone for its owner, and a later sweep removes its body.
            self.sweep(file_id)
        self._database.erase_deleted()

    def sweep(self, only: str | None = None) -> int:
        """Removes some expired files, and returns how many."""
        being_read = select(batches.c.input_file_id).where(batches.c.status == "validating")
        query = select(files.c.id).where(files.c.expires_at <= int(time.time()), files.c.id.not_in(being_read))
        with self._database.reading() as connection:
            expired = connection.scalars(query.where(files.c.id == only) if only else query.limit(20)).all()
        for file_id in expired:
            self._bodies.delete(file_id)
            with self._database.writing() as connection:
                connection.execute(delete(files).where(files.c.id == file_id))
        return len(expired)

    def _update(self, file_id: str, **values: int) -> None:
        with self._database.writing() as connection:
            connection.execute(update(files).where(files.c.id == file_id).values(values))


def find_file(connection: Connection, owner: str, file_id: str) -> Record:
    return find(connection, _visible(owner), files.c.id, file_id, "file")


def _visible(owner: str) -> Query:
    return select(files).where(files.c.owner == owner, files.c.is_ready, files.c.expires_at > int(time.time()))
