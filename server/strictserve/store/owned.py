"""Finds and lists the objects of one owner."""

import hashlib
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Row, Select

from strictserve.core.errors import ApiError
from strictserve.store.tables import is_id

Record = Row[*tuple[Any, ...]]
Query = Select[*tuple[Any, ...]]


def owner_of(api_key: str) -> str:
    """The same on every replica and in any order of keys. The hash is slow, so the database gives no key away."""
    return hashlib.scrypt(api_key.encode(), salt=b"strictserve owner", n=2**14, r=8, p=1, dklen=16).hex()


@dataclass(frozen=True)
class Page:
    limit: int
    after: str | None = None
    order: Literal["asc", "desc"] = "desc"

    def read(
        self, connection: Connection, query: Query, column: ColumnElement[Any], after: Any
    ) -> tuple[list[Record], bool]:
        """The rows whose `column` follows `after`, and whether more follow them."""
        is_ascending = self.order == "asc"
        if after is not None:
            query = query.where(column > after if is_ascending else column < after)
        rows = connection.execute(query.order_by(column if is_ascending else column.desc()).limit(self.limit + 1)).all()
        return list(rows[: self.limit]), len(rows) > self.limit

    def after_id(self, prefix: str) -> str | None:
        if self.after and not (is_id(self.after) and self.after.startswith(prefix)):
            raise ApiError(f"after must be an id that starts with {prefix}.", param="after", code="invalid_value")
        return self.after or None


def find(connection: Connection, query: Query, column: ColumnElement[str], wanted: str, kind: str) -> Record:
    """Another owner's object gets the same error as one that never existed."""
    row = connection.execute(query.where(column == wanted)).first() if is_id(wanted) else None
    if row is None:
        message = f"There is no {kind} {wanted[:128]!r} for this API key. It may have expired or been deleted."
        raise ApiError(message, code="not_found", status=404)
    return row
