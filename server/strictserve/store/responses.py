"""Stored responses, with the items of their conversations and the events of background streams."""

import time
from collections.abc import Sequence
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, tuple_, update

from strictserve.core.errors import ApiError
from strictserve.store.database import Database
from strictserve.store.owned import Page, Query, Record, find
from strictserve.store.quota import Quota
from strictserve.store.tables import is_id, response_events, response_items, responses

Json = dict[str, Any]

RUNNING = ("queued", "in_progress")
LEASE_SECONDS = 30.0
MAX_ITEM_BYTES = 64 << 20
"""What one request may bring in by reference. It is the size of the largest body."""

_ITEMS_A_QUERY = 200
LOST = {"code": "server_error", "message": "The server that ran this response stopped before it ended. Send it again."}


class Responses:
    def __init__(self, database: Database, quota: Quota, retention_seconds: int) -> None:
        self._database = database
        self._quota = quota
        self._retention_seconds = retention_seconds

    def require_room(self) -> None:
        with self._database.reading() as connection:
            self._quota.take_for_response(connection, 0)

    def save(self, owner: str, response: Json, inputs: Sequence[Json], has_events: bool = False) -> None:
        items = _item_rows(response["id"], inputs, 0, False)
        items += _item_rows(response["id"], response["output"], len(inputs), True)
        size, now = len(to_json(response)) + sum(len(row["item"]) for row in items), time.time()
        row = {"id": response["id"], "owner": owner, "status": response["status"], "has_events": has_events}
        times = {"leased_until": now + LEASE_SECONDS, "expires_at": int(now) + self._retention_seconds}
        with self._database.writing() as connection:
            self._quota.take_for_response(connection, size)
            connection.execute(insert(responses).values(**row, **times, bytes=size, response=response))
            if items:
                connection.execute(insert(response_items), items)

    def advance(self, response: Json, first_event: int, events: Sequence[bytes]) -> bool:
        """Saves a background response's progress. Returns False if it is no longer wanted.

        A call whose reply was lost can be made again: the events that it saved are skipped.
        """
        response_id, has_ended = response["id"], response["status"] not in RUNNING
        running = (responses.c.id == response_id) & responses.c.status.in_(RUNNING)
        values = {"status": response["status"], "leased_until": time.time() + LEASE_SECONDS}
        with self._database.writing() as connection:
            if not connection.execute(update(responses).where(running).values(values)).rowcount:
                return False
            event = response_events.c
            last = connection.scalar(select(func.max(event.sequence_number)).where(event.response_id == response_id))
            numbered = list(enumerate(events, first_event))[0 if last is None else last + 1 - first_event :]
            size = sum(len(data) for _, data in numbered)
            if numbered:
                rows = [{"sequence_number": number, "data": data} for number, data in numbered]
                connection.execute(insert(response_events).values(response_id=response_id), rows)
            if has_ended and response["output"]:
                inputs = connection.scalar(select(func.count()).where(response_items.c.response_id == response_id))
                items = _item_rows(response_id, response["output"], inputs or 0, True)
                connection.execute(insert(response_items), items)
                size += 2 * sum(len(row["item"]) for row in items)
            if size or has_ended:
                change = update(responses).where(responses.c.id == response_id).values(bytes=responses.c.bytes + size)
                connection.execute(change.values(response=response) if has_ended else change)
            return True

    def get(self, owner: str, response_id: str) -> Json:
        return _as_response(self._find(owner, response_id))

    def events(self, owner: str, response_id: str, after: int) -> tuple[Json, list[bytes]]:
        """The response, and the events that follow number `after`. If it has ended, these are its last."""
        row, event = self._find(owner, response_id), response_events.c
        if not row.has_events:
            message = "Only a response that was created with background: true and stream: true can be streamed again."
            raise ApiError(message, param="stream", code="invalid_value")
        query = select(event.data).where(event.response_id == response_id, event.sequence_number > after)
        with self._database.reading() as connection:
            return _as_response(row), list(connection.scalars(query.order_by(event.sequence_number)))

    def cancel(self, owner: str, response_id: str) -> Json:
        if not self.get(owner, response_id)["background"]:
            raise ApiError(
                "Only a response that was created with background: true can be cancelled.", code="invalid_value"
            )
        self._end(response_id, "cancelled")
        return self.get(owner, response_id)

    def delete(self, owner: str, response_id: str) -> None:
        self._find(owner, response_id)
        with self._database.writing() as connection:
            connection.execute(delete(responses).where(responses.c.id == response_id))
        self._quota.recount_soon()
        self._database.erase_deleted()

    def conversation(self, owner: str, response_id: str) -> list[Json]:
        """The response's input items and then its output items."""
        if self._find(owner, response_id).status in RUNNING:
            message = f"The response {response_id} is still running. Wait for it to end, or cancel it."
            raise ApiError(message, code="response_in_progress")
        item = response_items.c
        with self._database.reading() as connection:
            _require_small(
                connection.scalar(select(func.sum(func.length(item.item))).where(item.response_id == response_id))
            )
            query = select(item.item).where(item.response_id == response_id).order_by(item.position)
            items = [from_json(each) for each in connection.scalars(query)]
        if not items:  # It was deleted just now, and half a conversation must not pass for the whole.
            self._find(owner, response_id)
        return items

    def items(self, owner: str, item_ids: Sequence[str]) -> dict[str, Json]:
        """Those that exist, by their ids. Of several copies, any one serves."""
        item = response_items.c
        wanted = item.id.in_({each for each in item_ids if is_id(each)})
        places = (
            select(item.id, func.max(item.response_id), func.max(func.length(item.item)))
            .join(responses)
            .where(wanted, _is_visible(owner))
            .group_by(item.id)
        )
        with self._database.reading() as connection:
            found = connection.execute(places).all()
            sizes = {item_id: size for item_id, _, size in found}
            _require_small(sum(sizes.get(each, 0) for each in item_ids))
            items: dict[str, Json] = {}
            for start in range(0, len(found), _ITEMS_A_QUERY):
                copies = [(item_id, response_id) for item_id, response_id, _ in found[start : start + _ITEMS_A_QUERY]]
                query = select(item.id, item.item).where(
                    item.id.in_(dict(copies)), tuple_(item.id, item.response_id).in_(copies)
                )
                items |= {item_id: from_json(text) for item_id, text in connection.execute(query)}
            return items

    def input_items(self, owner: str, response_id: str, page: Page) -> tuple[list[Json], bool]:
        self._find(owner, response_id)
        item = response_items.c
        query: Query = select(item.position, item.item).where(item.response_id == response_id, ~item.is_output)
        with self._database.reading() as connection:
            after = _position(connection, query, page.after) if page.after else None
            rows, has_more = page.read(connection, query, item.position, after)
        return [from_json(row.item) for row in rows], has_more

    def sweep(self) -> int:
        """Removes some expired responses, and returns how many."""
        expired = select(responses.c.id).where(responses.c.expires_at <= int(time.time())).limit(200)
        with self._database.writing() as connection:
            ids = connection.scalars(expired.with_for_update(skip_locked=True)).all()
            return connection.execute(delete(responses).where(responses.c.id.in_(ids))).rowcount

    def _find(self, owner: str, response_id: str) -> Record:
        with self._database.reading() as connection:
            row = find(connection, select(responses).where(_is_visible(owner)), responses.c.id, response_id, "response")
        if row.status in RUNNING and row.leased_until < time.time():
            self._end(response_id, "failed", responses.c.leased_until < time.time())
            return self._find(owner, response_id)
        return row

    def _end(self, response_id: str, status: str, *conditions: ColumnElement[bool]) -> None:
        change = update(responses).where(responses.c.id == response_id, responses.c.status.in_(RUNNING), *conditions)
        with self._database.writing() as connection:
            connection.execute(change.values(status=status))


def _is_visible(owner: str) -> ColumnElement[bool]:
    return (responses.c.owner == owner) & (responses.c.expires_at > int(time.time()))


def _as_response(row: Record) -> Json:
    """The status column is ahead of the saved object while a response runs, and after it is cancelled or lost."""
    is_lost = row.status == "failed" and not row.response["error"]
    return {**row.response, "status": row.status, **({"error": LOST} if is_lost else {})}


def _item_rows(response_id: str, items: Sequence[Json], first: int, is_output: bool) -> list[Json]:
    return [
        {
            "response_id": response_id,
            "position": position,
            "id": item["id"],
            "is_output": is_output,
            "item": to_json(item),
        }
        for position, item in enumerate(items, first)
    ]


def _position(connection: Connection, inputs: Query, item_id: str) -> int:
    position = connection.scalar(inputs.where(response_items.c.id == item_id)) if is_id(item_id) else None
    if position is None:
        raise ApiError(
            "after must be the id of one of this response's input items.", param="after", code="invalid_value"
        )
    return int(position)


def _require_small(size: int | None) -> None:
    if (size or 0) > MAX_ITEM_BYTES:
        message = f"The stored items that this request refers to take more than {MAX_ITEM_BYTES >> 20} MiB."
        raise ApiError(message, code="body_too_large", status=413)
