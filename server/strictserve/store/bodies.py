"""The places that can hold the bodies of files: a folder, an S3 bucket, or the database itself."""

import os
from collections.abc import Generator, Iterable
from contextlib import suppress
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import insert, select

from strictserve.store.database import Database
from strictserve.store.tables import file_chunks

CHUNK_BYTES = 1 << 20


class Bodies(Protocol):
    def write(self, file_id: str, chunks: Iterable[bytes]) -> None: ...

    def read(self, file_id: str) -> Generator[bytes]:
        """Raises FileNotFoundError if there is no such body."""

    def delete(self, file_id: str) -> None:
        """Does nothing if there is no such body."""


def choose_bodies(database: Database, location: str | None) -> Bodies:
    if location is None:
        # Replicas on PostgreSQL may share no disk, and the database is the one place that all of them reach.
        return Folder(Path(f"{database.file}-files")) if database.file else InDatabase(database)
    return Bucket(location.removeprefix("s3://")) if location.startswith("s3://") else Folder(Path(location))


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path.expanduser().absolute()

    def write(self, file_id: str, chunks: Iterable[bytes]) -> None:
        self._path.mkdir(0o700, parents=True, exist_ok=True)
        with open(self._path / file_id, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        # The file's name must be on the disk too, before the database says that the file exists.
        folder = os.open(self._path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def read(self, file_id: str) -> Generator[bytes]:
        with (self._path / file_id).open("rb") as file:
            yield from iter(partial(file.read, CHUNK_BYTES), b"")

    def delete(self, file_id: str) -> None:
        (self._path / file_id).unlink(missing_ok=True)


class Bucket:
    """Credentials and the region are found as AWS's own tools find them."""

    def __init__(self, path: str) -> None:
        self._path = path.strip("/")

    @cached_property
    def _files(self) -> Any:
        from pyarrow.fs import S3FileSystem  # It takes time and memory that other stores need not spend.

        # AWS's library would send checksums in a chunked encoding that other S3 services refuse.
        os.environ.setdefault("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return S3FileSystem(endpoint_override=endpoint, connect_timeout=5, request_timeout=60, background_writes=False)

    def write(self, file_id: str, chunks: Iterable[bytes]) -> None:
        with self._files.open_output_stream(f"{self._path}/{file_id}", compression=None) as file:
            for chunk in chunks:
                file.write(chunk)

    def read(self, file_id: str) -> Generator[bytes]:
        with self._files.open_input_stream(f"{self._path}/{file_id}", compression=None) as file:
            # Each read is a request to S3.
            yield from iter(partial(file.read, 4 * CHUNK_BYTES), b"")

    def delete(self, file_id: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(f"{self._path}/{file_id}")


class InDatabase:
    def __init__(self, database: Database) -> None:
        self._database = database

    def write(self, file_id: str, chunks: Iterable[bytes]) -> None:
        for position, chunk in enumerate(chunks):
            with self._database.writing() as connection:
                connection.execute(insert(file_chunks).values(file_id=file_id, position=position, data=chunk))

    def read(self, file_id: str) -> Generator[bytes]:
        chunks = select(file_chunks.c.data).where(file_chunks.c.file_id == file_id)
        for position in count():
            with self._database.reading() as connection:
                chunk = connection.scalar(chunks.where(file_chunks.c.position == position))
            if chunk is None:
                return
            yield chunk

    def delete(self, file_id: str) -> None:
        """The chunks go with their file's row."""
