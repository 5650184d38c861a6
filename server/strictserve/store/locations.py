"""Reads the addresses of the database and of the files' bodies."""

from pathlib import Path

import platformdirs
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from strictserve.core.errors import StartError

_EXAMPLES = "sqlite:////var/lib/strictserve/store.db or postgresql://user:password@host/database"


def default_url() -> str:
    return URL.create(
        "sqlite", database=str(platformdirs.user_state_path("strictserve") / "store.db")
    ).render_as_string()


def read_url(text: str) -> URL:
    """The URL with the driver that we install. No error quotes it, because it may hold a password."""
    try:
        url = make_url(text.strip())
    except (ArgumentError, ValueError):
        raise StartError(f"the store's address is not a database URL such as {_EXAMPLES}.") from None
    match url.get_backend_name():
        case "postgresql" | "postgres":
            if "@" in (url.host or ""):
                raise StartError("the password in the store's URL holds an @. Write it as %40.")
            return url.set(drivername="postgresql+psycopg")
        case "sqlite" if url.database and url.database != ":memory:" and not url.host:
            return URL.create("sqlite", database=str(Path(url.database).expanduser().absolute()))
        case "sqlite":
            raise StartError("an SQLite store needs a file: sqlite:///relative.db, or sqlite:////absolute/path.db.")
        case other:
            raise StartError(f"the store must be SQLite or PostgreSQL, not {other}. Give a URL such as {_EXAMPLES}.")


def check_files_location(location: str) -> None:
    scheme, is_url, rest = location.partition("://")
    if not location or (is_url and (scheme != "s3" or not rest.strip("/") or "?" in rest or "@" in rest)):
        raise StartError("--store-files must be a folder, or s3://BUCKET or s3://BUCKET/PREFIX.")
