"""Starts a real PostgreSQL on loopback, in a temporary folder."""

import os
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.servers import free_port


def find_pg_ctl() -> str | None:
    # Debian keeps the server's programs off the PATH.
    return shutil.which("pg_ctl") or max(map(str, Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")), default=None)


class Postgres:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._port = free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if self._user:
            shutil.chown(folder, self._user)
        self._control("initdb", "--options", "--username test --auth trust --encoding UTF8 --no-locale --no-sync")

    def start(self) -> None:
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c shared_buffers=32MB"
        self._control("start", "--wait", "--log", str(self._folder / "log"), "--options", options)

    def stop(self) -> None:
        """As a crash would, with no checkpoint."""
        self._control("stop", "--wait", "--mode", "immediate")

    def new_database(self) -> str:
        """Its URL."""
        server, name = f"postgresql://test@127.0.0.1:{self._port}", f"store_{uuid.uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}".encode())
        return f"{server}/{name}"

    def _control(self, *arguments: str) -> None:
        command = [str(find_pg_ctl()), *arguments, "--pgdata", str(self._folder / "data")]
        ran = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr


@contextmanager
def running_postgres() -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()
