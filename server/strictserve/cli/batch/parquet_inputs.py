"""Reads a Parquet file, or a folder of them as one table."""

import base64
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet

from strictserve.cli.batch.tables import Row, Table, Unreadable

_ROWS_AT_ONCE = 1024
# In an object store, each file's footer costs a round trip.
_FOOTERS_AT_ONCE = 16
_BUFFER_BYTES = 1 << 20


class ParquetSource:
    def __init__(self, location: Path | str) -> None:
        """Raises OSError or pyarrow's errors."""
        self.filesystem, root = locate(location)
        self.root = root
        self.files: list[pyarrow.fs.FileInfo] = _list_files(self.filesystem, root)
        options = {"format": "parquet", "filesystem": self.filesystem, "partition_base_dir": root}
        # Folders such as `country=DE` hold a column that the files lack.
        options["partitioning"] = None if [file.path for file in self.files] == [root] else "hive"
        dataset = pyarrow.dataset.dataset([file.path for file in self.files], **options)
        self.fragments = list(dataset.get_fragments())
        with ThreadPoolExecutor(_FOOTERS_AT_ONCE) as threads:
            self.count: int = sum(threads.map(lambda fragment: fragment.metadata.num_rows, self.fragments))
        # The dataset's own schema is its first file's, and would drop a column that only later files have.
        schemas = [dataset.schema, *(fragment.physical_schema for fragment in self.fragments)]
        fields = pyarrow.unify_schemas(schemas, promote_options="permissive")
        self.schema: pyarrow.Schema = pyarrow.schema([field.with_nullable(True) for field in fields])

    def batches(self) -> Iterator[pyarrow.RecordBatch]:
        """A dataset's own scanner would decode a whole row group ahead, and one may hold a million rows."""
        for fragment in self.fragments:
            from_folders = pyarrow.dataset.get_partition_keys(fragment.partition_expression)
            with self.filesystem.open_input_file(fragment.path) as file:
                reader = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=_BUFFER_BYTES)
                for batch in reader.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                    columns = [_column(batch, field, from_folders.get(field.name)) for field in self.schema]
                    yield pyarrow.record_batch(columns, schema=self.schema)

    def table(self) -> Table:
        def rows() -> Iterator[Row]:
            records = (record for batch in self.batches() for record in as_records(batch))
            return (Row(number, record) for number, record in enumerate(records, 1))

        return Table(self.schema.names, self.count, rows)


def locate(location: Path | str) -> tuple[pyarrow.fs.FileSystem, str]:
    """A text is a URL such as `s3://bucket/folder`."""
    filesystem, path = pyarrow.fs.FileSystem.from_uri(location.resolve() if isinstance(location, Path) else location)
    return filesystem, path.rstrip("/")


def _column(batch: pyarrow.RecordBatch, field: pyarrow.Field, default: Any) -> pyarrow.Array:
    if field.name in batch.schema.names:
        return batch[field.name].cast(field.type)
    if default is None:
        return pyarrow.nulls(batch.num_rows, field.type)
    return pyarrow.repeat(default, batch.num_rows).cast(field.type)


def _list_files(filesystem: pyarrow.fs.FileSystem, root: str) -> list[pyarrow.fs.FileInfo]:
    if (found := filesystem.get_file_info(root)).is_file:
        return [found]
    files = []
    for file in filesystem.get_file_info(pyarrow.fs.FileSelector(root, recursive=True)):
        # Spark and others keep their own records under names such as _SUCCESS. Athena's parts have no suffix.
        is_hidden = any(part.startswith(("_", ".")) for part in file.path.removeprefix(root).split("/"))
        if file.is_file and not is_hidden and (file.extension.lower() == "parquet" or "." not in file.base_name):
            files.append(file)
    return sorted(files, key=lambda file: file.path)


def as_records(batch: pyarrow.RecordBatch | pyarrow.Table) -> list[dict[str, Any]]:
    """Each row as JSON's types. What JSON lacks becomes text, such as a date or a decimal, and NaN becomes null."""
    columns = [_cells(column) for column in batch.columns]
    return [dict(zip(batch.schema.names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _cells(column: pyarrow.Array) -> list[Any]:
    try:
        return [_as_json(value) for value in column.to_pylist()]
    except (ValueError, OverflowError):
        return [_as_json(_as_python(scalar)) for scalar in column]


def _as_python(scalar: pyarrow.Scalar) -> Any:
    """Python's own types cannot hold nanoseconds, or a year beyond 9999."""
    try:
        return scalar.as_py()
    except (ValueError, OverflowError):
        if isinstance(scalar, pyarrow.StructScalar):
            return {name: _as_python(member) for name, member in scalar.items()}
        if isinstance(scalar, pyarrow.ListScalar):
            return [_as_python(item) for item in scalar.values]
        if isinstance(scalar, pyarrow.StringScalar):
            return scalar.as_buffer().to_pybytes()
        return scalar.cast(pyarrow.string()).as_py()


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {name: _as_json(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeError:
        cause = "A cell holds bytes that are not UTF-8 text. Name a column of text with --field."
        return Unreadable.because(cause, base64.b64encode(value).decode())
