"""Data frames and dicts of columns. float64 columns are not copied."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import islice
from typing import Any

import numpy as np

from berkson.io.limits import MAX_COLUMNS
from berkson.io.table import SAMPLE_ROWS, Column, DeclaredLevels, DictionaryColumn, Source, Table, make_non_scalar_error
from berkson.io.values import SECONDS_PER_DAY, VALUE_TYPES, DecimalSeparator, convert_to_value

_NUMBER_TYPES = {float, int, np.float64, type(None)}
_SMALL_FRAME_ROWS = 3000  # below this, the setup cost of vectorized encoding exceeds what it saves


class Frame(Source):
    """An in-memory table, read as one chunk."""

    def __init__(self, frame: Any, decimal: str | None) -> None:
        if not isinstance(frame, Mapping) and not _is_pandas(frame):
            frame = _wrap_frame(frame)
        labels = (
            frame.columns.tolist()
            if _is_pandas(frame)
            else list(frame if isinstance(frame, Mapping) else frame.columns)
        )
        if not 0 < len(labels) <= MAX_COLUMNS:
            raise ValueError(f"the table has {len(labels):,} columns; it must have from 1 to {MAX_COLUMNS:,}")
        super().__init__(list(map(str, labels)), DecimalSeparator(decimal))
        self._frame, self._labels = frame, labels
        self._index_of = {name: index for index, name in enumerate(self.names)}

    def _get_values(self, name: str) -> Any:
        return self._frame[self._labels[self._index_of[name]]]

    def sample_values(self, name: str) -> Sequence[Any]:
        values = self._get_values(name)
        return list(islice(values.array[:SAMPLE_ROWS] if _is_pandas(values) else values, SAMPLE_ROWS))

    def read_tables(self, names: Sequence[str], string_columns: Collection[str]) -> Iterator[Table]:
        if isinstance(self._frame, Mapping):
            _check_indexes({name: self._get_values(name) for name in names})
        columns = {name: self._convert_column(name, name in string_columns) for name in names}
        if len(table := Table.from_typed_columns(columns, self.decimal)):
            yield table

    def _convert_column(self, name: str, as_string: bool) -> Column:
        # The public accessors build a series, which takes longer than scoring hundreds of its rows.
        get_array = getattr(type(self._frame), "_get_column_array", None)
        values = get_array(self._frame, self._index_of[name]) if get_array else None
        if isinstance(values, np.ndarray) and values.dtype.kind in "fiu" and not as_string:
            return np.asarray(values, np.float64)
        if not hasattr(values, "factorize"):
            values = self._get_values(name)
        if hasattr(values, "factorize"):  # a pandas series, index or extension array
            return self._convert_pandas_array(name, getattr(values, "array", values), as_string)
        if is_arrow(values):
            return self._convert_arrow_array(name, values, as_string)
        if hasattr(values, "to_frame"):
            return self._convert_series(name, values, as_string)
        return convert_sequence(self, name, values, as_string)

    def _convert_arrow_array(self, name: str, array: Any, as_string: bool) -> Column:
        from berkson.io.arrow import convert_typed_array

        return convert_typed_array(self, name, array, as_string)

    def _convert_pandas_array(self, name: str, array: Any, as_string: bool) -> Column:
        """Bypasses narwhals: a pandas column may mix types, and wrapping it takes longer than a small fit."""
        dtype = array.dtype
        if str(getattr(dtype, "storage", "")).startswith("pyarrow"):
            return self._convert_arrow_array(name, array.__arrow_array__(), as_string)
        if dtype.kind in "fiu" and not as_string:
            return np.asarray(array.to_numpy(np.float64, na_value=np.nan), np.float64)
        if hasattr(dtype, "categories"):
            declared = DeclaredLevels.from_categories(categories := dtype.categories.tolist(), bool(dtype.ordered))
            return DictionaryColumn.from_typed_values(array.codes.astype(np.int32), categories, self.decimal, declared)
        if dtype.kind == "m":
            return convert_sequence(self, name, np.asarray(array), as_string)
        try:
            codes, unique_values = _factorize_array(array)
        except (TypeError, NotImplementedError):
            raise make_non_scalar_error(name, "collections") from None
        values = (unique_values.astype(str) if dtype.kind == "M" else unique_values).tolist()
        if values and isinstance(values[0], timedelta):
            self.add_duration_note(name)
        return DictionaryColumn.from_typed_values(codes, values, self.decimal)

    def _convert_series(self, name: str, series: Any, as_string: bool) -> Column:
        import narwhals.stable.v2 as nw

        series = nw.from_native(series, series_only=True)
        dtype = series.dtype
        if dtype.is_nested():
            raise make_non_scalar_error(name, dtype)
        if dtype.is_numeric() and not as_string:
            return np.asarray((series if dtype == nw.Float64 else series.cast(nw.Float64)).to_numpy(), np.float64)
        if dtype == nw.Duration:
            return convert_sequence(self, name, series.to_numpy(), as_string)
        declared = DeclaredLevels() if dtype == nw.Categorical else None
        if isinstance(dtype, nw.Enum):
            declared = DeclaredLevels(dtype.categories, is_ordered=True)
        if declared or dtype.is_temporal() or dtype in (nw.Unknown, nw.Time):
            series = series.cast(nw.String)
        if len(series) < _SMALL_FRAME_ROWS:
            column = DictionaryColumn.from_values(series.to_list(), self.decimal)
            codes, values = column.codes, column.dictionary
        elif values := series.drop_nulls().unique(maintain_order=True).to_list():
            encoded = series.replace_strict(values, list(range(len(values))), return_dtype=nw.Int32)
            codes = encoded.fill_null(-1).to_numpy()
        else:
            codes = np.full(len(series), -1, np.int32)
        return DictionaryColumn.from_typed_values(codes, values, self.decimal, declared)


def convert_sequence(source: Source, name: str, sequence: Any, as_string: bool) -> Column:
    """Convert a list or a NumPy array."""
    if isinstance(sequence, list | tuple) and (types := set(map(type, sequence))) <= _NUMBER_TYPES | VALUE_TYPES:
        return _convert_list(source, name, sequence, types, as_string)
    # np.asarray would convert a list of numbers and strings to fixed-width strings.
    array = sequence if isinstance(sequence, np.ndarray) else np.array(sequence, dtype=object)
    if array.ndim != 1:
        raise ValueError(f"column {name!r} must be a list or a one-dimensional array of values")
    if array.dtype.kind == "m":
        source.add_duration_note(name)
        return np.ma.filled(array / np.timedelta64(SECONDS_PER_DAY, "s"), np.nan)
    if array.dtype.kind in "fiu" and not as_string:
        return np.asarray(np.ma.filled(array.astype(float), np.nan) if hasattr(array, "mask") else array, float)
    if array.dtype.kind == "M":
        array = np.where(np.ma.filled(np.isnat(array), True), "", array.astype(str))
    values = array.tolist()
    return _convert_list(source, name, values, set(map(type, values)), as_string)


def _convert_list(source: Source, name: str, values: Sequence[Any], types: set[type], as_string: bool) -> Column:
    if types <= _NUMBER_TYPES and not as_string:
        return np.fromiter(values, np.float64, len(values))  # None becomes NaN
    if any(issubclass(value_type, timedelta | np.timedelta64) for value_type in types):
        source.add_duration_note(name)
    if not types <= VALUE_TYPES:
        values = list(map(convert_to_value, values))
    column = DictionaryColumn.from_values(values, source.decimal)
    column.is_categorical = bool(types & {bool, np.bool_})
    return column


def _check_indexes(columns: Mapping[str, Any]) -> None:
    """Rows are paired by position, which contradicts pandas series whose indexes differ."""
    indexes = [(name, values.index) for name, values in columns.items() if _is_pandas(values)]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise ValueError(
                f"the series {name!r} and {indexes[0][0]!r} have different indexes; align them with "
                "pandas.DataFrame(columns), or pair them by position with .to_numpy()"
            )


def _factorize_array(array: Any) -> Any:
    """Return a pandas column's codes, with -1 for null, and its unique values."""
    if len(array) >= _SMALL_FRAME_ROWS and str(array.dtype) == "object":
        # Equal strings are usually the same object, and addresses hash several times as fast as strings.
        addresses = np.frombuffer(np.asarray(array).tobytes(), np.intp)
        if len(np.unique(addresses[:_SMALL_FRAME_ROWS])) < _SMALL_FRAME_ROWS / 2:
            address_codes, unique_addresses = type(array)(addresses).factorize()
            rows = np.empty(len(unique_addresses), np.intp)
            rows[address_codes] = np.arange(len(array))
            codes, unique_values = array.take(rows).factorize()
            return codes.take(address_codes), unique_values
    return array.factorize()


def is_arrow(value: object) -> bool:
    return type(value).__module__ == "pyarrow.lib"


def _is_pandas(value: object) -> bool:
    return hasattr(type(value), "iat")


def _wrap_frame(frame: Any) -> Any:
    import narwhals.stable.v2 as nw

    wrapped = nw.from_native(frame, eager_only=True, pass_through=True)
    if not isinstance(wrapped, nw.DataFrame):
        raise TypeError(
            f"expected a path, a data frame or a dict of columns, not {type(frame).__name__}; "
            "for arrays use berkson.LogisticRegression, and collect a lazy frame first"
        )
    return wrapped
