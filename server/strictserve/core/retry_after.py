"""Reads the headers by which another server asks us to wait."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime


def retry_after_seconds(headers: Mapping[str, str]) -> float | None:
    """`Retry-After` holds either seconds or a date. OpenAI and Azure also send the more exact `retry-after-ms`."""
    text, seconds = headers.get("retry-after", ""), math.nan
    with suppress(ValueError, OverflowError):
        seconds = (parsedate_to_datetime(text).replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()
    with suppress(ValueError):
        seconds = float(text)
    with suppress(ValueError):
        seconds = float(headers.get("retry-after-ms", "")) / 1000
    return None if math.isnan(seconds) else max(seconds, 0)
