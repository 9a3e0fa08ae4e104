"""Converting Arrow tables to columns, and parsing delimited text with pyarrow. Imported on first use."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from berkson.io.table import SAMPLE_ROWS, Column, DeclaredLevels, DictionaryColumn, Source, Table, make_non_scalar_error
from berkson.io.values import SECONDS_PER_DAY, DecimalSeparator

_STRING_DICTIONARY = pa.dictionary(pa.int32(), pa.string())
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def parse_with_arrow(
    text: str, field_count: int, is_string: Mapping[int, bool], decimal: DecimalSeparator, missing_texts: Iterable[str]
) -> list[Column]:
    """Parse the fields whose indices are the keys of `is_string`."""
    types = {str(index): _STRING_DICTIONARY if is_string[index] else pa.float64() for index in is_string}
    table = pa.csv.read_csv(
        pa.BufferReader(text.encode()),
        pa.csv.ReadOptions(column_names=list(map(str, range(field_count))), block_size=1 << 19),
        pa.csv.ParseOptions(delimiter=decimal.delimiter, newlines_in_values='"' in text),
        pa.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=list(missing_texts),
            decimal_point=decimal.detected_separator or ".",
            check_utf8=False,
        ),
    )
    return [convert_arrow_array(column.combine_chunks(), decimal) for column in table.columns]


class ArrowSource(Source):
    """Record batches of one schema. If pandas wrote them, its metadata identifies the index and categorical columns."""

    def __init__(self, schema: Any, decimal: str | None, expected_names: Collection[str]) -> None:
        metadata = schema.pandas_metadata or {}
        # As in the frame, an index is not a column, unless scoring needs it by name.
        index_names = {name for name in metadata.get("index_columns", ()) if isinstance(name, str)} - {*expected_names}
        self._pandas_categories = {
            column.get("field_name"): bool(column["metadata"]["ordered"])
            for column in metadata.get("columns", ())
            if column["pandas_type"] == "categorical"
        }
        super().__init__([name for name in schema.names if name not in index_names], DecimalSeparator(decimal))
        if not self.names:
            raise ValueError("the table has 0 columns")

    @abstractmethod
    def read_batches(self, names: list[str], max_rows: int | None = None) -> Iterator[Any]:
        """Yield tables or record batches of the named columns."""

    def sample_values(self, name: str) -> Sequence[Any]:
        batch = next(self.read_batches([name], SAMPLE_ROWS), None)
        return () if batch is None else batch.column(name)[:SAMPLE_ROWS].to_pylist()

    def read_tables(self, names: Sequence[str], string_columns: Collection[str]) -> Iterator[Table]:
        first_row = 0
        for batch in filter(len, self.read_batches(list(names))):
            columns = {
                name: convert_typed_array(
                    self, name, batch.column(name), name in string_columns, self._pandas_categories.get(name)
                )
                for name in names
            }
            yield Table.from_typed_columns(columns, self.decimal, first_row)
            first_row += len(batch)


class ArrowTable(ArrowSource):
    """A table or a record batch in memory, read as one chunk."""

    def __init__(self, table: Any, decimal: str | None, expected_names: Collection[str]) -> None:
        super().__init__(table.schema, decimal, expected_names)
        self._table = table

    def read_batches(self, names: list[str], max_rows: int | None = None) -> Iterator[Any]:
        yield self._table


def convert_typed_array(
    source: Source, name: str, array: Any, as_string: bool, is_ordered: bool | None = None
) -> Column:
    """Convert an array of any type. `is_ordered` is None unless pandas declared the column categorical."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    dtype, types = array.type, pa.types
    declared = None if is_ordered is None else DeclaredLevels((), is_ordered)
    if declared and not types.is_dictionary(dtype):
        note = f"Sorted the levels of {name} by value: Parquet stores the order of a category only if it is text."
        source.notes += [] if note in source.notes else [note]
    if types.is_dictionary(dtype):
        categories = _cast_to_scalars(array.dictionary).to_pylist()
        # Otherwise the dictionary is in order of appearance, which declares nothing.
        has_order = dtype.ordered or is_ordered is not None
        declared = DeclaredLevels.from_categories(categories if has_order else (), bool(dtype.ordered))
        codes = _read_buffers(array.indices.cast(pa.int32()), np.int32, -1)
        return DictionaryColumn.from_typed_values(codes, categories, source.decimal, declared)
    if types.is_nested(dtype):
        raise make_non_scalar_error(name, dtype)
    if types.is_duration(dtype):
        source.add_duration_note(name)
        ticks = _read_buffers(array.view(pa.int64()).cast(pa.float64(), safe=False), np.float64, np.nan)
        return np.asarray(ticks / (_TICKS_PER_SECOND[dtype.unit] * SECONDS_PER_DAY))
    is_number = types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype)
    if is_number and not as_string and declared is None:
        return convert_arrow_array(array.cast(pa.float64(), safe=False), source.decimal)
    try:
        array = _cast_to_scalars(array).dictionary_encode()
    except NotImplementedError:
        raise make_non_scalar_error(name, dtype) from None
    return convert_arrow_array(array, source.decimal, declared)


def _cast_to_scalars(array: Any) -> Any:
    """Python's types cannot represent every date and time, such as those with nanoseconds."""
    return array.cast(pa.string()) if pa.types.is_temporal(array.type) or pa.types.is_null(array.type) else array


def convert_arrow_array(array: Any, decimal: DecimalSeparator, declared: DeclaredLevels | None = None) -> Column:
    """Convert a float64 array, or a dictionary array with int32 indices."""
    if array.type == pa.float64():
        return _read_buffers(array, np.float64, np.nan)
    codes = _read_buffers(array.indices, np.int32, -1)
    return DictionaryColumn.from_typed_values(codes, array.dictionary.to_pylist(), decimal, declared)


def _read_buffers(array: Any, dtype: type, null_value: float) -> NDArray[Any]:
    """Replaces `array.to_numpy`, which imports pandas and so takes longer than a fit."""
    validity, data = array.buffers()[:2]
    end = array.offset + len(array)
    values: NDArray[Any] = np.frombuffer(data or b"", dtype, end)[array.offset :]
    if array.null_count:
        is_valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=end, bitorder="little")[array.offset :]
        values = np.where(is_valid, values, dtype(null_value))
    return values
