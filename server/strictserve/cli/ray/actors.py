"""The classes that Ray Data runs as actors. Each starts an engine, and may be called from several threads at once."""

import pickle
import posixpath
from collections.abc import Sequence
from typing import Any

import pyarrow
import pyarrow.fs
import pyarrow.parquet

from strictserve.cli.batch.columns import Result, task_columns
from strictserve.cli.batch.inputs import line_reader
from strictserve.cli.batch.parquet_inputs import as_records
from strictserve.cli.batch.parquet_outputs import results_in, with_results
from strictserve.cli.batch.results import limits_of, result_row
from strictserve.cli.batch.tables import Row
from strictserve.cli.ray.engine import InProcessEngine
from strictserve.core.settings import Settings

ROW_ID = "ray_row_id"
"""The column that Ray adds for its checkpoints: a row's file, its row group, and its place in that."""


class Extractor:
    """For `Dataset.map_batches`: adds a column for each of the schema's fields, `error`, and the whole `result`.

    `field` names the text's column. `engine_flags` are vLLM's, and `options` are fields of `/v1/extractions`, such
    as `instructions`, `examples` or `max_tokens`.
    """

    def __init__(
        self,
        model: str,
        schema: Any,
        *,
        field: str | None = None,
        engine_flags: Sequence[str] = (),
        chat_template: str | None = None,
        batch_size: int = 32,
        **options: Any,
    ) -> None:
        task = {"schema": schema, **options}
        self._model, self._field, self._limits, self._columns = model, field, limits_of(task), task_columns(task)
        self._engine = InProcessEngine([model, *engine_flags], Settings(chat_template=chat_template), task, batch_size)

    def __call__(self, batch: Any) -> pyarrow.Table:
        """Takes any `batch_format`. With `"pyarrow"`, the input's columns keep their exact types."""
        table = pyarrow.table(batch)
        return with_results(table, self._results(table, self._numbers(table)), self._columns)

    def _numbers(self, table: pyarrow.Table) -> list[int]:
        """Each row's number in the whole input, or 0 where that is not known."""
        return [0] * table.num_rows

    def _results(self, table: pyarrow.Table, numbers: Sequence[int]) -> list[Result]:
        table = table.drop_columns([ROW_ID] if ROW_ID in table.column_names else [])
        read = line_reader(table.column_names, self._field, "the dataset")
        lines = [read(Row(number, cells)) for number, cells in zip(numbers, as_records(table), strict=True)]
        entries = self._engine.extract(lines)
        return [result_row(*pair, self._model, self._limits) for pair in zip(lines, entries, strict=True)]


class ParquetExtractor(Extractor):
    """Numbers the rows, since Ray writes them in no order."""

    def __init__(self, first_lines: dict[str, list[int]], **arguments: Any) -> None:
        """`first_lines` has, for each file, the number of each row group's first row."""
        super().__init__(**arguments)
        self._first_lines = first_lines

    def _numbers(self, table: pyarrow.Table) -> list[int]:
        return [
            self._first_lines[posixpath.join(each["path_prefix"], each["file_name"])][each["fragment"]] + each["row_id"]
            for each in table[ROW_ID].to_pylist()
        ]


class PartRetrier(Extractor):
    """Does the failed rows of output files again. A file is replaced whole, so a second try of it is harmless."""

    def __init__(self, filesystem: pyarrow.fs.FileSystem, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._filesystem = filesystem

    def __call__(self, batch: pyarrow.Table) -> pyarrow.Table:
        for path in batch["path"].to_pylist():
            with self._filesystem.open_input_file(path) as file:
                part = pyarrow.parquet.ParquetFile(file).read()
            results, inputs = results_in(part), part.select(range(part.num_columns - len(self._columns) - 1))
            failed = [index for index, result in enumerate(results) if "error" in result]
            rows = inputs.take(pyarrow.array(failed, pyarrow.int64()))
            for index, result in zip(failed, self._results(rows, [results[at]["line"] for at in failed]), strict=True):
                results[index] = result
            folder, name = posixpath.split(path)
            draft = f"{folder}/.{name}.new"
            pyarrow.parquet.write_table(
                with_results(inputs, results, self._columns), draft, filesystem=self._filesystem
            )
            self._filesystem.move(draft, path)
        return batch


class LineExtractor(Extractor):
    """For lines that the command has read itself, and whose results it saves itself."""

    def __call__(self, batch: pyarrow.Table) -> pyarrow.Table:
        lines = [pickle.loads(line) for line in batch["line"].to_pylist()]
        entries = [pickle.dumps(entry) for entry in self._engine.extract(lines)]
        return batch.append_column("entry", pyarrow.array(entries, pyarrow.binary()))
