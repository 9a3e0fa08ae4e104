"""The adapters for Parquet files and directories, and for Feather (Arrow IPC) files."""

from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from berkson.io.arrow import ArrowSource, ArrowTable
from berkson.io.input_file import InputFile, translate_errors
from berkson.io.options import ReadOptions

_CHUNK_VALUE_COUNT = 2_000_000  # 16 MB of doubles
_BUFFER_BYTES = 1 << 16  # per column, independent of the row group's size
# With pre-buffering, pyarrow retains what it has read until the entire file is in memory.
_READ_OPTIONS = {"pre_buffer": False, "buffer_size": _BUFFER_BYTES, "page_checksum_verification": True}


def _get_batch_size(names: list[str], max_rows: int | None) -> int:
    return max_rows or max(_CHUNK_VALUE_COUNT // len(names), 1)


class ParquetFile(ArrowSource):
    def __init__(self, file: InputFile) -> None:
        self._path = file.path
        with translate_errors(file.path, "a Parquet file"):
            self._file = pa.parquet.ParquetFile(file.stream, **_READ_OPTIONS)
            super().__init__(self._file.schema_arrow, file.options.decimal, file.expected_names)

    def read_batches(self, names: list[str], max_rows: int | None = None) -> Iterator[Any]:
        with translate_errors(self._path, "a Parquet file"):
            yield from self._file.iter_batches(_get_batch_size(names, max_rows), columns=names)


class ParquetDirectory(ArrowSource):
    """The files under a directory, in which a subdirectory named `column=value` supplies that column."""

    def __init__(self, path: str, options: ReadOptions, expected_names: Collection[str]) -> None:
        import pyarrow.dataset as ds

        self._path = path
        with translate_errors(path, "a directory of Parquet files"):
            file_format = ds.ParquetFileFormat(**_READ_OPTIONS, use_buffered_stream=True)
            dataset = ds.dataset(path, format=file_format, partitioning="hive")
            if not dataset.files:
                raise ValueError("it has no files")
            schemas = [fragment.physical_schema for fragment in dataset.get_fragments()]
            schema = pa.unify_schemas(schemas, promote_options="permissive")
            # Partition values are read as text, since pyarrow would infer that 0731 is 731.
            keys = [pa.field(name, pa.string()) for name in dataset.schema.names if name not in schema.names]
            schema = pa.schema([*keys, *schema], schema.metadata)
            partitioning = ds.partitioning(pa.schema(keys), flavor="hive")
            self._dataset = ds.dataset(path, schema, file_format, partitioning=partitioning)
            super().__init__(schema, options.decimal, expected_names)
        # The default target is the last column of the frame that was written.
        frame_names = [column.get("field_name") for column in (schema.pandas_metadata or {}).get("columns", ())]
        ranks = {name: rank for rank, name in enumerate(frame_names)}
        self.names.sort(key=lambda name: ranks.get(name, -1))

    def read_batches(self, names: list[str], max_rows: int | None = None) -> Iterator[Any]:
        batch_size = _get_batch_size(names, max_rows)
        with translate_errors(self._path, "a directory of Parquet files"):
            yield from self._dataset.to_batches(names, batch_size=batch_size, batch_readahead=1, fragment_readahead=1)


class FeatherFile(ArrowTable):
    def __init__(self, file: InputFile) -> None:
        from pyarrow import feather

        with translate_errors(file.path, "a Feather file"):
            is_stream = file.stream.read(4) == b"\xff" * 4  # the IPC streaming format, also saved as .arrow
            file.stream.seek(0)
            table = pa.ipc.open_stream(file.stream).read_all() if is_stream else feather.read_table(file.stream)
            table.validate(full=True)  # the format has no checks of its own, and a bad offset would crash
            super().__init__(table, file.options.decimal, file.expected_names)
