"""The connection to SQLite or PostgreSQL: transactions, migrations, and what a caller is told when it is down."""

import asyncio
import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from strictserve.core import metrics
from strictserve.core.errors import ApiError

logger = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

CALL_SECONDS = 15
_SLOW_SECONDS = 2
_THREADS = 8
# Replicas that start together take this advisory lock in turn, so only one of them migrates. Its value is arbitrary.
_MIGRATION_LOCK = 0x5354524943545356
_POSTGRESQL_OPTIONS = {"connect_timeout": "5", "tcp_user_timeout": "15000", "keepalives_idle": "15"}
# A replica that freezes inside a transaction must not hold a batch's row for long.
_POSTGRESQL_LIMITS = (
    "SELECT set_config('idle_in_transaction_session_timeout', '30s', true), set_config('lock_timeout', '10s', true)"
)
_SQLITE_PRAGMAS = ("journal_mode = WAL", "foreign_keys = ON", "secure_delete = ON", f"journal_size_limit = {64 << 20}")


class StoreDown(ApiError):
    def __init__(self) -> None:
        message = "The store cannot be reached. The server's log has the cause. Try again shortly."
        super().__init__(message, code="store_unavailable", status=503, headers={"Retry-After": "5"})


class Database:
    """Queries block, so they run in threads of their own. A database that hangs then holds up no other work."""

    def __init__(self, url: URL) -> None:
        self.file = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        self.name = str(self.file or f"the PostgreSQL database {url.database} at {url.host or 'a local socket'}")
        self.is_hanging = False
        """Whether the last call failed slowly. Work that can do without the store should then not wait for it."""
        self._is_down = False
        self._engine = _sqlite_engine(url) if self.file else _postgresql_engine(url)
        self._threads = ThreadPoolExecutor(_THREADS, "store")
        self._migrating = threading.Lock()
        self._is_migrated = False
        self._is_closed = False

    async def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls a function that makes a few queries. Raises StoreDown if the store fails or does not answer."""
        began = time.monotonic()
        try:
            try:
                async with asyncio.timeout(CALL_SECONDS):
                    result = await self.run_long(function, *args, **kwargs)
            except TimeoutError:
                raise self._down(f"it gave no answer within {CALL_SECONDS} s") from None
        except StoreDown:
            self.is_hanging = time.monotonic() - began > _SLOW_SECONDS
            raise
        self.is_hanging = False
        return result

    async def run_long(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Like `run`, with no time limit, for work on a whole file."""
        try:
            if self._is_closed:
                raise StoreDown
            result = await asyncio.get_running_loop().run_in_executor(self._threads, partial(function, *args, **kwargs))
        except (DataError, IntegrityError):
            raise  # These are faults of ours, and no outage.
        except DBAPIError as error:
            self._is_migrated = False  # The database may come back empty.
            raise self._down(str(error.orig).partition("\n")[0]) from None
        except CommandError as error:
            raise self._down(f"its tables are another program's, or a newer release's ({error})") from None
        except OSError as error:
            raise self._down(str(error)) from None
        if self._is_down:
            self._is_down = False
            logger.info("The store is back.")
        return result

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        self.migrate()
        with self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction."""
        self.migrate()
        with self._engine.begin() as connection:
            # SQLite has no row locks, so a writer takes the whole database before it reads what it will change.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.file else _POSTGRESQL_LIMITS)
            yield connection

    def migrate(self) -> None:
        """Brings the tables up to date, once. A store that was down at the start is migrated when it answers."""
        if self._is_closed:
            raise StoreDown
        if self._is_migrated:
            return
        if self.file:
            self._create_file(self.file)
        # Connecting comes first, so that threads do not wait in line for a server that is down.
        with self._engine.connect() as connection, self._migrating:
            if self._is_migrated:
                return
            lock = "BEGIN IMMEDIATE" if self.file else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
            connection.exec_driver_sql(lock)
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "strictserve.store:migrations")
            with _ALEMBIC_LOCK:
                command.upgrade(config, "head")
            connection.commit()
            self._is_migrated = True

    def erase_deleted(self) -> None:
        """SQLite overwrites deleted rows in its main file, but its log would keep a copy of them."""
        if self.file:
            with self.reading() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        """Work on a file that is still running stops at its next query."""
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()

    def _create_file(self, file: Path) -> None:
        """SQLite would make it readable by everyone. Its log files copy the mode of this one."""
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        # An existing file must not be opened here: closing it would drop the locks that SQLite holds on it.
        with self._migrating, suppress(FileExistsError):
            file.touch(0o600, exist_ok=False)

    def _down(self, cause: str) -> StoreDown:
        metrics.store_failures.inc()
        if not self._is_down:
            self._is_down = True
            logger.error("The store is down, so files, batches and stored responses fail until it is back: %s", cause)
        return StoreDown()


# Alembic keeps the running migration in module globals.
_ALEMBIC_LOCK = threading.Lock()
_ENGINE_OPTIONS: dict[str, Any] = {
    "pool_size": _THREADS,
    # An error's text would otherwise quote the caller's data.
    "hide_parameters": True,
    "json_serializer": partial(json.dumps, separators=(",", ":")),
}


def _sqlite_engine(url: URL) -> Engine:
    # With no isolation level the driver begins no transactions of its own, and `writing` does.
    engine = create_engine(url, connect_args={"timeout": 10, "isolation_level": None}, **_ENGINE_OPTIONS)
    # Two connections that switch a new file's journal mode at once would not wait for each other.
    connecting = threading.Lock()

    @event.listens_for(engine, "connect")
    def set_pragmas(connection: Any, _: Any) -> None:
        with connecting:
            if connection.execute("PRAGMA page_count").fetchall() == [(0,)]:
                connection.execute("PRAGMA auto_vacuum = FULL")  # The file then shrinks when rows are deleted.
            for pragma in _SQLITE_PRAGMAS:
                connection.execute(f"PRAGMA {pragma}").fetchall()

    return engine


def _postgresql_engine(url: URL) -> Engine:
    url = url.set(query={**_POSTGRESQL_OPTIONS, **url.query})
    # Prepared statements would not survive a pooler such as PgBouncer.
    return create_engine(url, connect_args={"prepare_threshold": None}, pool_pre_ping=True, **_ENGINE_OPTIONS)
