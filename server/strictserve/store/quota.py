"""The limit on what the store holds."""

import math
import time

from sqlalchemy import ColumnElement, Connection, Table, func, select

from strictserve.core.errors import ApiError
from strictserve.store.tables import ENDED, batches, files, responses

# Adding up all responses takes too long to do for each new one.
_RECOUNT_SECONDS = 10


class StoreFull(ApiError):
    def __init__(self, message: str) -> None:
        super().__init__(f"The store is full: {message} Its operator can raise --store-max-gib.", code="store_full")


class Quota:
    """Responses may take half of the limit. Nobody can list them, so they must not be able to crowd out batches."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._response_bytes = 0
        self._other_bytes = 0
        self._counted_at = -math.inf

    def take_for_file(self, connection: Connection, size: int, subject: str) -> None:
        self._count(connection)
        held = self._other_bytes + self._response_bytes
        if held + size > self._max_bytes:
            raise StoreFull(
                f"it holds {held:,} of its {self._max_bytes:,} bytes, and {subject} needs {size:,}. "
                "Delete the files that you no longer need."
            )
        self._other_bytes += size

    def take_for_response(self, connection: Connection, size: int) -> None:
        if time.monotonic() > self._counted_at + _RECOUNT_SECONDS:
            self._count(connection)
        room = min(self._max_bytes // 2, self._max_bytes - self._other_bytes)
        if self._response_bytes + size >= room:
            raise StoreFull(
                f"responses take {self._response_bytes:,} of the {max(0, room):,} bytes that are left for them. "
                "Send store: false, or delete responses or files."
            )
        self._response_bytes += size

    def recount_soon(self) -> None:
        self._counted_at = -math.inf

    def _count(self, connection: Connection) -> None:
        def total(table: Table, *conditions: ColumnElement[bool]) -> int:
            query = select(func.sum(table.c.bytes)).where(table.c.expires_at > int(time.time()), *conditions)
            return int(connection.scalar(query) or 0)

        self._counted_at = time.monotonic()
        self._response_bytes = total(responses)
        self._other_bytes = total(files) + total(batches, batches.c.status.not_in(ENDED))
