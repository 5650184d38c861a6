"""What the routes of stored objects have in common on the wire."""

from typing import Annotated, Literal

from pydantic import Field

from strictserve.api.fields import ApiModel
from strictserve.api.replies import Json

Order = Literal["asc", "desc"]


class ExpiresAfter(ApiModel):
    anchor: Literal["created_at"] = "created_at"
    seconds: Annotated[int, Field(ge=3600, le=30 * 86400)]


def as_list(objects: list[Json], has_more: bool) -> Json:
    first, last = (objects[0]["id"], objects[-1]["id"]) if objects else (None, None)
    return {"object": "list", "data": objects, "first_id": first, "last_id": last, "has_more": has_more}
