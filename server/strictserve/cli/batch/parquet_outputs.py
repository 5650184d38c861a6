"""Writes results as Parquet: the input's columns, a typed one for each field, and the whole `result`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from strictserve.cli.batch.columns import Column, Result, column_names
from strictserve.cli.batch.inputs import Inputs, Line, batches
from strictserve.cli.batch.parquet_inputs import ParquetSource
from strictserve.cli.batch.tables import as_text
from strictserve.core.errors import StartError

_RESULT = "result"
_SCALARS = {
    "string": pyarrow.string(),
    "integer": pyarrow.int64(),
    "number": pyarrow.float64(),
    "boolean": pyarrow.bool_(),
}
_TYPES = _SCALARS | {f"{kind}[]": pyarrow.list_(item) for kind, item in _SCALARS.items()}
_KINDS = {str: "string", int: "integer", float: "number", bool: "boolean"}
_ROWS_AT_ONCE = 8192
# A key in the file's footer, which other programs do not copy when they save the table again.
_OUR_MARK = "strictserve"


class ParquetTable:
    """A Parquet file cannot grow, so it is written when a run ends, also an interrupted one."""

    def __init__(self, path: Path, inputs: Inputs, columns: Sequence[Column]) -> None:
        self.path = path
        self._inputs, self._columns = inputs, columns
        self.is_behind = True

    def catch_up(self, results: Iterable[Result]) -> bool:
        """False if there is a file that we did not write."""
        if not (self.path.exists() and self.path.stat().st_size):
            return True
        with suppress(pyarrow.ArrowException, OSError):
            return _OUR_MARK.encode() in (pyarrow.parquet.read_metadata(self.path).metadata or {})
        return False

    def append(self, rows: Sequence[tuple[Line, Result]]) -> None:
        pass

    def write(self, path: Path, results: Iterable[Result]) -> None:
        results, self.is_behind = iter(results), False
        empty = self._inputs.parquet.schema.empty_table() if self._inputs.parquet else self._as_table([])
        with pyarrow.parquet.ParquetWriter(path, with_results(empty, [], self._columns).schema) as writer:
            for table in self._input_tables():
                if not (rows := list(islice(results, table.num_rows))):
                    break
                writer.write_table(with_results(table.slice(0, len(rows)), rows, self._columns))
            writer.add_key_value_metadata({_OUR_MARK: "extract"})

    def _input_tables(self) -> Iterator[pyarrow.Table]:
        if source := self._inputs.parquet:  # Its columns keep their own types.
            return (pyarrow.Table.from_batches([batch]) for batch in source.batches() if batch.num_rows)
        return map(self._as_table, batches(self._inputs, _ROWS_AT_ONCE))

    def _as_table(self, lines: Sequence[Line]) -> pyarrow.Table:
        columns = self._inputs.columns.items()
        arrays = [_array([line.cells.get(name) for line in lines], _KINDS[kind]) for name, kind in columns]
        return pyarrow.table(arrays, names=[_valid_text(name) for name, _ in columns])


def with_results(table: pyarrow.Table, results: Sequence[Result], columns: Sequence[Column]) -> pyarrow.Table:
    """The added columns' types follow from the schema alone, so that all parts of a job agree."""
    arrays = [_array([column.read(result) for result in results], column.kind) for column in columns]
    arrays.append(_array(list(results), None))
    names = column_names(table.column_names, [*(column.name for column in columns), _RESULT])
    return pyarrow.table([*table.columns, *arrays], names=names)


def results_in(table: pyarrow.Table | pyarrow.RecordBatch) -> list[Result]:
    return [json.loads(text) for text in table.column(result_column(table.schema.names)).to_pylist()]


def result_column(names: Sequence[str]) -> str:
    """Ours is the last of that name. Raises LookupError."""
    return [name for name in names if name.replace(" (extracted)", "") == _RESULT][-1]


def read_parquet_results(path: Path) -> Iterator[Result]:
    source = ParquetSource(path)
    try:
        result_column(source.schema.names)
    except LookupError:
        raise StartError(f"{path} has no column {_RESULT!r}, so `strictserve extract` did not write it.") from None
    for batch in source.batches():
        yield from results_in(batch)


def _array(cells: list[Any], kind: str | None) -> pyarrow.Array:
    """An object, or a value that may have several types, becomes text."""
    if kind == "string" or kind not in _TYPES:
        return pyarrow.array([None if cell is None else _valid_text(as_text(cell)) for cell in cells], pyarrow.string())
    with suppress(pyarrow.ArrowException, OverflowError, ValueError):
        return pyarrow.array(cells, _TYPES[kind])
    return pyarrow.array([_fitted(cell, _TYPES[kind]) for cell in cells], _TYPES[kind])


def _fitted(cell: Any, kind: pyarrow.DataType) -> Any:
    """An integer beyond 64 bits leaves its cell null. The `result` column still has it."""
    with suppress(pyarrow.ArrowException, OverflowError, ValueError):
        return pyarrow.scalar(float(cell) if kind == pyarrow.float64() and cell is not None else cell, kind).as_py()
    return None


def _valid_text(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
