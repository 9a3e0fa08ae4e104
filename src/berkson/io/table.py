"""The interface between the readers and the encoder: a `Source` yields `Table` chunks of typed columns."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, count
from typing import Any, NamedTuple, Self

import numpy as np

from berkson.data.csr import Csr
from berkson.data.matrices import Floats, Integers, Mask
from berkson.errors import format_option
from berkson.io.values import (
    MISSING,
    NUMBER_PREFILTER,
    VALUE_TYPES,
    DecimalSeparator,
    Value,
    convert_to_value,
    get_exact_text,
    get_missing_keys,
    get_missing_numbers,
    make_level_key,
    normalize_texts,
)

SAMPLE_ROWS = 100  # of `Source.sample_values`
_GROUPED_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d?\d?\.\d{3}")
_LEADING_ZERO = re.compile(r"^0\d+$", re.MULTILINE)
_MAX_COINCIDENCES = 10  # this many distinct decimals are unlikely to all have three digits


def make_code_table() -> dict[Value, int]:
    """Return a dict that assigns the next integer code to each new key."""
    return defaultdict(count().__next__)


class DeclaredLevels(NamedTuple):
    """The declaration of a categorical type. Its values are levels exactly as written, and only a null is missing."""

    order: Sequence[Value] = ()  # empty if the type does not order its levels
    is_ordered: bool = False  # whether the order is a ranking

    @classmethod
    def from_categories(cls, categories: Sequence[Any], is_ordered: bool) -> Self:
        """Unranked categories in sorted order were sorted by the library, and so express no choice."""
        order = list(map(convert_to_value, categories))
        is_sorted = len(set(map(type, order))) < 2 and order == sorted(order)
        return cls(order if is_ordered or not is_sorted else (), is_ordered)


@dataclass
class DictionaryColumn:
    """A dictionary-encoded column. Each cached property has one element per dictionary entry, not per row."""

    codes: Integers
    dictionary: Sequence[Value]
    decimal: DecimalSeparator
    is_categorical: bool = False  # declared by the source's type, regardless of the values
    declared: DeclaredLevels | None = None
    na_values: tuple[str, ...] | None = None  # replaces the default missing codes

    @classmethod
    def from_values(cls, values: Sequence[Value], decimal: DecimalSeparator) -> Self:
        code_table = make_code_table()
        return cls(np.fromiter(map(code_table.__getitem__, values), np.int32, len(values)), list(code_table), decimal)

    @classmethod
    def from_typed_values(
        cls, codes: Integers, values: Sequence[Any], decimal: DecimalSeparator, declared: DeclaredLevels | None = None
    ) -> Self:
        """Convert another library's dictionary encoding, in which a negative code is null."""
        if not set(map(type, values)) <= VALUE_TYPES:
            values = list(map(convert_to_value, values))
        # A boolean column has at most three entries, including null.
        is_categorical = declared is not None or any(isinstance(value, bool) for value in values[:3])
        if codes.min(initial=0) < 0:
            codes, values = np.where(codes < 0, len(values), codes), [*values, ""]
        return cls(codes, values, decimal, is_categorical, declared)

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def normalized_text(self) -> list[str]:
        return normalize_texts(self.dictionary)

    @cached_property
    def counts(self) -> Integers:
        return np.bincount(self.codes, minlength=len(self.dictionary))

    @cached_property
    def _number_candidates(self) -> list[int]:
        return list(compress(count(), map(NUMBER_PREFILTER.fullmatch, self.normalized_text)))

    @cached_property
    def numbers(self) -> Floats:
        """The numeric value of each entry, or NaN."""
        values, texts, parse_number = self.dictionary, self.normalized_text, self.decimal.parse_number
        candidates, numbers = self._number_candidates, np.full(len(values), np.nan)
        parsed = [parse_number(texts[code]) if isinstance(values[code], str) else values[code] for code in candidates]
        numbers[candidates] = np.array(parsed, np.float64)
        return numbers

    @cached_property
    def is_missing(self) -> Mask:
        if self.declared is None and self.na_values is None:
            return np.fromiter(map(MISSING.__contains__, self.normalized_text), np.bool_, len(self.dictionary))
        is_code = map((get_missing_keys(self.na_values or ()) - {""}).__contains__, self.keys)
        texts = self.exact_texts if self.declared else self.normalized_text
        entries = zip(is_code, texts, self.dictionary, strict=True)
        return np.array([is_code or not text or value != value for is_code, text, value in entries], np.bool_)

    @cached_property
    def exact_texts(self) -> list[str]:
        if set(map(type, self.dictionary)) <= {str, int}:  # ids, of which there may be one for each row
            return list(map(str.strip, map(str, self.dictionary)))
        return list(map(get_exact_text, self.dictionary))

    @cached_property
    def is_non_numeric(self) -> Mask:
        """Whether each entry occurs in some row and is neither missing nor a number."""
        mask: Mask = np.isnan(self.numbers) & ~self.is_missing & (self.counts > 0)
        return mask

    @cached_property
    def keys(self) -> list[str]:
        """The level key of each entry. Entries with equal keys are the same level."""
        keys, numbers = self.normalized_text.copy(), self.numbers.tolist()
        for code in self._number_candidates:
            if not isinstance(self.dictionary[code], bool):
                keys[code] = make_level_key(keys[code], numbers[code])
        return keys

    def find_first_row(self, entry_mask: Mask) -> int:
        return int(entry_mask[self.codes].argmax())


# A numeric column has NaN for missing values. A column's representation may differ between chunks.
Column = Floats | DictionaryColumn


def has_missing_values(column: Column) -> bool:
    return bool((column.is_missing if isinstance(column, DictionaryColumn) else np.isnan(column)).any())


def make_non_scalar_error(name: str, dtype: object) -> ValueError:
    return ValueError(f"column {name!r} contains {dtype}, not scalars; exclude it with {format_option('ignore', name)}")


@dataclass
class Table:
    """A chunk of consecutive rows from a source."""

    columns: dict[str, Column]
    line_numbers: Integers  # each row's line number in its file, or its index in its frame
    unit: str  # what `line_numbers` counts, for error messages
    decimal: DecimalSeparator
    sparse_features: Csr | None = None  # a LIBSVM file's features, with the file's indices
    _missing_masks: dict[str, Mask | None] = field(default_factory=dict, init=False, repr=False)
    _finite_columns: set[str] = field(default_factory=set, init=False, repr=False)  # tested by `get_missing_mask`

    @classmethod
    def from_typed_columns(cls, columns: dict[str, Column], decimal: DecimalSeparator, first_row: int = 0) -> Self:
        """Build a chunk of a frame or a binary file. Its string columns may still contain numbers."""
        first_name = next(iter(columns), "")
        row_count = len(columns.get(first_name, ()))
        for name, column in columns.items():
            if len(column) != row_count:
                raise ValueError(f"column {name!r} has {len(column):,} values, but {first_name!r} has {row_count:,}")
            if isinstance(column, DictionaryColumn):
                decimal.detect_separator(column.dictionary)
        return cls(columns, np.arange(first_row, first_row + row_count), "row", decimal)

    def __len__(self) -> int:
        return len(self.line_numbers)

    def estimate_bytes(self) -> int:
        """Estimate the memory usage. A dictionary entry is eventually stored as two or more strings."""
        size = self.line_numbers.nbytes + (12 * len(self.sparse_features.data) if self.sparse_features else 0)
        for column in self.columns.values():
            size += (
                column.nbytes if isinstance(column, np.ndarray) else column.codes.nbytes + 150 * len(column.dictionary)
            )
        return size

    def make_error(self, row: int, name: str, problem: str) -> ValueError:
        return ValueError(f"{self.unit} {self.line_numbers[row]}, column {name!r}: {problem}")

    def get_missing_mask(self, name: str) -> Mask | None:
        """Return the mask of rows with a missing value, or None if there are none."""
        if name not in self._missing_masks:
            column = self.columns[name]
            if isinstance(column, DictionaryColumn):
                mask = column.is_missing[column.codes] if column.is_missing.any() else None
            elif np.count_nonzero(np.isfinite(column)) == len(column):
                mask = None
                self._finite_columns.add(name)
            else:
                mask = np.isnan(column)
            self._missing_masks[name] = mask if mask is not None and mask.any() else None
        return self._missing_masks[name]

    def has_leading_zeros(self, name: str) -> bool:
        """Whether a column has text such as 0731, in a source that has a numeric type and so did not use it."""
        column = self.columns[name]
        is_text = isinstance(column, DictionaryColumn) and not self.decimal.delimiter
        return is_text and bool(_LEADING_ZERO.search("\n".join(self.get_dictionary_column(name).normalized_text)))

    def get_numbers(self, name: str, advice: str = "") -> Floats:
        """Return a column as finite numbers, with NaN for missing values. Any other value raises ValueError."""
        column = self.columns[name]
        if isinstance(column, DictionaryColumn):
            if column.is_non_numeric.any():
                row = column.find_first_row(column.is_non_numeric)
                problem = self.decimal.explain_non_number(column.dictionary[column.codes[row]])
                raise self.make_error(row, name, problem + advice)
            if self.decimal.delimiter == "\t" and not self.decimal.detected_separator:
                self._check_not_grouped(name, column)
            column = np.where(column.is_missing, np.nan, column.numbers)[column.codes]
        elif self.get_missing_mask(name) is None and name in self._finite_columns:
            return column
        if (is_infinite := np.isinf(column)).any():
            raise self.make_error(int(is_infinite.argmax()), name, "the number is infinite")
        return column

    def _check_not_grouped(self, name: str, column: DictionaryColumn) -> None:
        """Every locale uses tabs, so 1.234 may be 1234, unless the column's other values make that implausible."""
        is_used = (column.counts > 0) & ~column.is_missing
        is_ambiguous = is_used & np.array(
            [bool(_GROUPED_OR_DECIMAL.fullmatch(text)) for text in column.normalized_text]
        )
        others = np.abs(column.numbers[is_used & ~is_ambiguous])
        if is_ambiguous.any() and ((others >= 100).all() or is_ambiguous.sum() >= _MAX_COINCIDENCES):
            row = column.find_first_row(is_ambiguous)
            raise self.make_error(row, name, self.decimal.explain_non_number(column.dictionary[column.codes[row]]))

    def apply_na_values(self, na_values: tuple[str, ...]) -> Self:
        """Return the table with `na_values` as its missing codes."""
        numbers, columns = get_missing_numbers(na_values), dict(self.columns)
        for name, column in columns.items():
            if isinstance(column, DictionaryColumn):
                columns[name] = replace(column, na_values=na_values)
            elif numbers:
                columns[name] = np.where(np.isin(column, numbers), np.nan, column)
        return replace(self, columns=columns)

    def get_dictionary_column(self, name: str) -> DictionaryColumn:
        column = self.columns[name]
        if isinstance(column, DictionaryColumn):
            return column
        unique_values, codes = np.unique(column, return_inverse=True)
        return DictionaryColumn(codes, unique_values.tolist(), self.decimal)

    def take_rows(self, rows: Mask | slice) -> Self:
        columns: dict[str, Column] = {
            name: replace(column, codes=column.codes[rows]) if isinstance(column, DictionaryColumn) else column[rows]
            for name, column in self.columns.items()
        }
        features = self.sparse_features and take_sparse_rows(self.sparse_features, rows)
        return replace(self, columns=columns, line_numbers=self.line_numbers[rows], sparse_features=features)


def compute_row_pointers(lengths: Integers | Mask) -> Integers:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def take_sparse_rows(matrix: Csr, rows: Mask | slice) -> Csr:
    lengths, row_mask = np.diff(matrix.indptr), np.zeros(matrix.shape[0], np.bool_)
    row_mask[rows] = True
    value_mask, shape = np.repeat(row_mask, lengths), (int(row_mask.sum()), matrix.shape[1])
    return Csr(matrix.data[value_mask], matrix.indices[value_mask], compute_row_pointers(lengths[row_mask]), shape)


class Source(ABC):
    """An open file or a frame. Its column names are available immediately; its rows can be read once."""

    is_sparse = False  # whether the features are in `Table.sparse_features` instead of named columns
    na_values: tuple[str, ...] | None = None  # replaces the default missing codes
    is_scoring = False  # if true, every column outside `string_columns` is known to be numeric

    def __init__(self, names: list[str], decimal: DecimalSeparator) -> None:
        self.names, self.decimal = names, decimal
        self.notes: list[str] = []

    def read_chunks(self, names: Sequence[str], string_columns: Collection[str]) -> Iterator[Table]:
        """Yield the named columns in chunks. Those in `string_columns` keep their raw values."""
        for table in self.read_tables(names, string_columns):
            yield table if self.na_values is None else table.apply_na_values(self.na_values)

    @abstractmethod
    def read_tables(self, names: Sequence[str], string_columns: Collection[str]) -> Iterator[Table]:
        """Yield the chunks, without applying `na_values`."""

    def sample_values(self, name: str) -> Sequence[Any]:
        """Return up to SAMPLE_ROWS values from the start of a column, if that is cheaper than reading it."""
        return ()

    def add_duration_note(self, name: str) -> None:
        if (note := f"Read the durations in {name} as numbers of days.") not in self.notes:
            self.notes.append(note)
