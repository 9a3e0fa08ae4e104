"""Inferring whether each column is numeric, categorical or to be excluded."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import compress
from operator import lt
from typing import Self

import numpy as np

from berkson.data.matrices import Floats
from berkson.encoding.accumulators import Chunks, run_accumulators
from berkson.errors import format_option
from berkson.io.limits import MAX_LEVELS
from berkson.io.table import Column, DictionaryColumn, Source, Table
from berkson.io.values import DATE, NUMBER_LIKE, normalize_text

_MIN_TYPE_FRACTION = 0.95  # with this fraction of numbers (or dates), the other values are errors, not levels
_LOW_CARDINALITY = 20  # up to this many unique values, text is categorical regardless of the row count
_TEXT_SAMPLE_SIZE = 2000  # unique values per chunk: enough to estimate the fraction of dates or amounts

_MIN_SERIAL_ROWS = 50  # from here on, measurements are very unlikely to be distinct, nearly consecutive integers
_MAX_SERIAL_STEP = 4  # on average: rows may have been deleted or held out

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|row[\W_]?(names?|numbers?|num|no|id)|unnamed: 0(\.\d+)?|\.\.\.1)"
    r"|.*[a-z\d](Id|ID)"
)
# These are ids only if the values are distinct integers: "userid" is one, but "amountpaid" is not.
_POSSIBLE_ID_NAME = re.compile(
    r"(?i:.{4,}id|index|idx|row|obs|#|seqn?|case|record|subject|patient|(.*[\W_])?(no|nr|num|key)\.?|.*number|serial.*)"
    r"|.*[a-z](No|Nr|Num|Key)"
)
# Under these names, consecutive integers are a trend or a designed variable, not a serial number.
_SEQUENCE_NAME = re.compile(
    r"(?i:year|yr|quarter|month|week|day|hour|minute|second|time|period|trend|trial|dose|temp|score|size|rank"
    r"|(^|[\W_])age)|^[a-z]\d*$"
)
# Not a level, in a column that also has numbers: punctuation, or a code of Stata, SAS, Excel, SQL or a survey.
_MISSING_CODE_LIKE = re.compile(
    r"[\W_]+|\.[a-z_]|#.*|\\n|\W*(n\W?[ad]|nan|nat|null|nil|none|missing|unknown|undefined|refused|blank|empty)\W*"
)
# A level beside a few numbered ones, which can be neither a missing code nor a misspelled number.
_OPEN_ENDED_LEVEL = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?(\+|or (more|less|fewer))|other")
_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|dob|timestamp)|(birth|start|end|order)date|_at$)|[a-z]Date")
# YYYYMMDD, spreadsheet serial dates, and Unix time in seconds and in milliseconds.
_NUMERIC_DATE_RANGES = (18e6, 22e6), (10_000, 60_000), (1e8, 4e9), (1e11, 4e12)
# The serial dates of 2000 to 2039. Few quantities stay within so narrow a range, except amounts of money.
_SERIAL_DATE_RANGE = 36_526, 51_135
_AMOUNT_NAME = re.compile(r"(?i:wage|salar|income|earn|pay|price|cost|amount|balance|value|revenue|sales|gdp)")

ID_REASON = "its name indicates an id or row names"


def is_id_column(source: Source, name: str) -> bool:
    """Whether the name and the first rows identify an id, which then need not be read."""
    if not _ID_NAME.fullmatch(name):
        return False
    try:
        return len(set(map(str, source.sample_values(name)))) > _LOW_CARDINALITY
    except TypeError:  # not a sequence, which reading it reports
        return False


@lru_cache(maxsize=1024)
def _classify_name(name: str) -> tuple[bool, bool]:
    """Return whether a column's name suggests an id, and a date. It is cached because each chunk needs it."""
    return bool(_POSSIBLE_ID_NAME.fullmatch(name)), bool(_DATE_NAME.search(name))


def _is_within_range(column: Column, low: float, high: float) -> bool:
    numbers = column.numbers[column.counts > 0] if isinstance(column, DictionaryColumn) else column
    if len(numbers) and (numbers[0] < low or numbers[0] > high):  # the common case, which needs no pass
        return False
    return not ((numbers < low) | (numbers > high)).any()


def _may_be_serial(column: Column) -> bool:
    """Test only the first rows, which excludes nearly every column without a pass."""
    head = (column.numbers[column.codes[:8]] if isinstance(column, DictionaryColumn) else column[:8]).tolist()
    return all(map(float.is_integer, head)) and all(map(lt, head, head[1:]))


def _is_plain_numeric(name: str, tables: list[Table]) -> bool:
    """Whether a column is complete, and its name and first values rule out an id or a date. Most columns are such."""
    for table in tables:
        if isinstance(table.columns[name], DictionaryColumn) or table.get_missing_mask(name) is not None:
            return False
    column = tables[0].columns[name] if tables else None
    if not isinstance(column, np.ndarray) or not len(column) or not math.isfinite(first := float(column[0])):
        return False
    if _SERIAL_DATE_RANGE[0] <= first <= _SERIAL_DATE_RANGE[1]:
        return False
    may_be_excluded = first.is_integer() and (any(_classify_name(name)) or _may_be_serial(column))
    return not (may_be_excluded or _ID_NAME.fullmatch(name))


def _are_distinct(numbers: Floats) -> bool:
    return all(len(np.unique(part)) == len(part) for part in (numbers[:_TEXT_SAMPLE_SIZE], numbers))


@dataclass
class _TypeStatistics:
    """The evidence for one column's type."""

    name: str
    is_categorical: bool
    row_count: int = 0
    value_count: int = 0  # non-missing
    text_count: int = 0  # non-missing and non-numeric; includes the next two
    number_like_count: int = 0
    date_count: int = 0
    has_declared_levels: bool = False
    has_leading_zeros: bool = False  # in text of a source that has a numeric type
    is_increasing: bool = True  # strictly, in integers
    is_distinct: bool = True  # integers, within each chunk; tested only under a possible id name
    is_numeric_date: bool = True
    is_in_serial_date_range: bool = True
    minimum: float = np.inf
    maximum: float = -np.inf

    def add_table(self, table: Table) -> None:
        column, missing = table.columns[self.name], table.get_missing_mask(self.name)
        self.row_count += len(table)
        self.value_count += len(table) - (0 if missing is None else int(missing.sum()))
        if isinstance(column, DictionaryColumn):
            self.is_categorical |= column.is_categorical
            self.has_declared_levels |= column.declared is not None
            self._count_text_values(column)
            self.has_leading_zeros |= self.text_count < self.value_count and table.has_leading_zeros(self.name)
        is_possible_id, is_date_name = _classify_name(self.name)
        self.is_distinct &= is_possible_id
        self.is_increasing = self.is_increasing and (self.is_distinct or _may_be_serial(column))
        self.is_numeric_date &= is_date_name
        self.is_in_serial_date_range = self.is_in_serial_date_range and _is_within_range(column, *_SERIAL_DATE_RANGE)
        if self.is_increasing or self.is_distinct or self.is_numeric_date:
            numbers = column.numbers[column.codes] if isinstance(column, DictionaryColumn) else column
            numbers = numbers[np.isfinite(numbers)]
            is_integer = bool((numbers == np.round(numbers)).all())
            minimum, maximum = numbers.min(initial=np.inf), numbers.max(initial=-np.inf)
            is_in_date_range = any(low < minimum and maximum < high for low, high in _NUMERIC_DATE_RANGES)
            self.is_increasing &= is_integer and bool((np.diff(numbers, prepend=self.maximum) > 0).all())
            self.is_distinct = self.is_distinct and is_integer and (self.is_increasing or _are_distinct(numbers))
            # A serial date's fraction is the time of day.
            self.is_numeric_date &= (is_integer or self.is_in_serial_date_range) and is_in_date_range
            self.minimum, self.maximum = min(self.minimum, minimum), max(self.maximum, maximum)

    def merge_from(self, later: Self) -> None:
        for count in ("row_count", "value_count", "text_count", "number_like_count", "date_count"):
            setattr(self, count, getattr(self, count) + getattr(later, count))
        self.is_categorical |= later.is_categorical
        self.has_declared_levels |= later.has_declared_levels
        self.has_leading_zeros |= later.has_leading_zeros
        self.is_increasing &= later.is_increasing and bool(later.minimum > self.maximum)
        self.is_distinct &= later.is_distinct
        self.is_numeric_date &= later.is_numeric_date
        self.is_in_serial_date_range &= later.is_in_serial_date_range
        self.minimum, self.maximum = min(self.minimum, later.minimum), max(self.maximum, later.maximum)

    def _count_text_values(self, column: DictionaryColumn) -> None:
        codes = np.flatnonzero(column.is_non_numeric)
        if total := int(column.counts[codes].sum()):
            sample = codes[:: 1 + len(codes) // _TEXT_SAMPLE_SIZE]
            texts, counts = [column.normalized_text[code] for code in sample.tolist()], column.counts[sample].tolist()
            self.text_count += total
            self.number_like_count += total * sum(compress(counts, map(NUMBER_LIKE.fullmatch, texts))) // sum(counts)
            self.date_count += total * sum(compress(counts, map(DATE.fullmatch, texts))) // sum(counts)

    @property
    def is_numeric(self) -> bool:
        number_count = self.value_count - self.text_count + self.number_like_count
        # In a small table, a single non-numeric value exceeds 5% of the column, but is still an error.
        has_single_error = self.value_count - number_count == 1 and number_count > 1
        is_text = self.is_categorical or self.has_leading_zeros
        return not is_text and (number_count >= _MIN_TYPE_FRACTION * self.value_count or has_single_error)

    @property
    def is_mixed(self) -> bool:
        return 0 < self.text_count < self.value_count and not (self.is_categorical or self.has_leading_zeros)

    def is_serial_number(self, has_other_columns: bool) -> bool:
        if self.text_count or self.is_categorical or self.value_count <= _LOW_CARDINALITY:
            return False
        span = self.maximum - self.minimum + 1
        is_dense = _MIN_SERIAL_ROWS <= self.value_count <= span <= _MAX_SERIAL_STEP * self.value_count
        if self.is_distinct:
            return self.is_increasing or is_dense
        is_trend = self.is_in_serial_date_range or _SEQUENCE_NAME.search(self.name)
        return self.is_increasing and is_dense and has_other_columns and not is_trend

    def find_exclusion_reason(self, cardinality: int, has_other_columns: bool) -> str | None:
        if _ID_NAME.fullmatch(self.name) and not 0 < cardinality <= min(_LOW_CARDINALITY, self.value_count / 2):
            return ID_REASON
        if 2 * self.value_count < self.row_count:
            return f"it is missing in {self.row_count - self.value_count:,} of {self.row_count:,} rows"
        if self.has_declared_levels and cardinality < self.value_count:
            return None
        if self.date_count >= _MIN_TYPE_FRACTION * self.value_count or (self.is_numeric_date and not self.text_count):
            return "it contains dates"
        is_serial_date = self.is_in_serial_date_range and self.is_numeric and not self.text_count
        if is_serial_date and self.value_count > _LOW_CARDINALITY and not _AMOUNT_NAME.search(self.name):
            return "its values are all in the range of spreadsheet dates"
        if self.is_serial_number(has_other_columns):
            return "it is an id or a serial number"
        if cardinality > max(_LOW_CARDINALITY, self.value_count / 2):
            return "it is free text, with a different value in most rows"
        return None


@dataclass
class _CardinalityCounter:
    name: str
    is_mixed: bool
    keys: set[str] = field(default_factory=set)
    upper_bound: int = 0  # the sum of the chunks' cardinalities
    text_keys: set[str] = field(default_factory=set)  # non-numeric; collected only if `is_mixed`

    def add_table(self, table: Table) -> None:
        column = table.get_dictionary_column(self.name)
        is_used = (column.counts > 0) & ~column.is_missing
        self.upper_bound += int(is_used.sum())
        if len(self.keys) <= MAX_LEVELS:
            self.keys.update(compress(column.keys, is_used.tolist()))
            if self.is_mixed:
                self.text_keys.update(compress(column.keys, column.is_non_numeric.tolist()))

    def merge_from(self, other: Self) -> None:
        self.upper_bound += other.upper_bound
        if len(self.keys) <= MAX_LEVELS:
            self.keys |= other.keys
            self.text_keys |= other.text_keys

    def has_unknown_codes(self, is_mostly_numeric: bool) -> bool:
        """Whether the column is numeric apart from a few texts, which may be missing codes."""
        texts, number_count = self.text_keys, len(self.keys) - len(self.text_keys)
        if not texts or number_count < 2:
            return False
        # Unlike a level such as 3+, the word has no digit.
        is_one_word = is_mostly_numeric and len(texts) == 1 and not any(map(str.isdigit, min(texts)))
        is_continuous = len(texts) <= _LOW_CARDINALITY < number_count
        return is_one_word or is_continuous or all(map(_MISSING_CODE_LIKE.fullmatch, texts))

    @property
    def has_open_ended_levels(self) -> bool:
        """Whether the column has a few numbered levels and others such as `>3` or `other`."""
        is_small = bool(self.text_keys) and len(self.keys) <= _LOW_CARDINALITY
        are_numbered = all(map(str.isdigit, self.keys - self.text_keys))
        return is_small and are_numbered and all(map(_OPEN_ENDED_LEVEL.fullmatch, self.text_keys))

    @property
    def cardinality(self) -> int:
        """Exact up to MAX_LEVELS, where the collection of keys stops to bound the memory."""
        return len(self.keys) if len(self.keys) <= MAX_LEVELS else self.upper_bound


def infer_column_types(
    chunks: Chunks, names: Sequence[str], categorical: Collection[str], requested: Collection[str]
) -> tuple[dict[str, bool], list[str]]:
    """Return whether each retained column is numeric, and notes. Columns in `requested` are never excluded."""
    tables = chunks if isinstance(chunks, list) else []
    is_numeric = {name: True for name in names if name not in categorical and _is_plain_numeric(name, tables)}
    statistics = [_TypeStatistics(name, name in categorical) for name in names if name not in is_numeric]
    columns = run_accumulators(chunks, statistics, in_order=True)
    counters = [
        _CardinalityCounter(column.name, column.is_mixed)
        for column in columns
        if column.is_mixed
        or (column.name not in requested and (not column.is_numeric or _ID_NAME.fullmatch(column.name)))
    ]
    counter_of = {counter.name: counter for counter in run_accumulators(chunks, counters)}

    notes = []
    for column in columns:
        name, counter = column.name, counter_of.get(column.name)
        is_mostly_numeric = 2 * column.text_count < column.value_count
        if counter and counter.has_open_ended_levels:
            column.is_categorical = True
            notes.append(f"Read {name} as categorical: it has the level {min(counter.text_keys)!r}.")
        has_unknown_codes = bool(
            counter and column.is_mixed and (column.is_numeric or counter.has_unknown_codes(is_mostly_numeric))
        )
        is_id = name not in requested and bool(_ID_NAME.fullmatch(name))
        cardinality = counter.cardinality if counter and (is_id or not has_unknown_codes) else 0
        if name not in requested and (reason := column.find_exclusion_reason(cardinality, len(names) > 1)):
            notes.append(format_exclusion_note(name, reason, is_inferred=True))
            continue
        if not column.value_count:
            raise ValueError(f"column {name!r} has no values")
        is_numeric[name] = (column.is_numeric or has_unknown_codes) and not is_id
        if is_id:
            advice = f"{format_option('ignore', name)} excludes it"
            notes.append(f"Read {name} as categorical: it is named like an id, with {cardinality} values; {advice}.")
            continue
        if is_numeric[name] and column.text_count:
            options = format_option("na_values"), format_option("categorical", name), format_option("ignore", name)
            advice = "Correct it, list it in {} if it denotes a missing value, or specify {} or {}".format(*options)
            check = partial(_check_numeric_column, name, advice)
            list(map(check, chunks) if isinstance(chunks, Iterable) else chunks.map_partitions(check))
        notes += _describe_inferred_type(column, name in requested)
    return {name: is_numeric[name] for name in names if name in is_numeric}, notes


def _describe_inferred_type(column: _TypeStatistics, is_requested: bool) -> list[str]:
    name, notes = column.name, []
    if column.is_numeric and column.is_in_serial_date_range and not is_requested:
        advice = f"if so, exclude it with {format_option('ignore', name)}"
        notes.append(f"Read {name} as numbers, but they could be spreadsheet serial dates; {advice}.")
    if column.has_leading_zeros and not column.is_categorical and not column.text_count:
        notes.append(f"Read {name} as categorical: it is text, with leading zeros.")
    elif not column.is_numeric and not column.is_categorical and 2 * column.text_count < column.value_count:
        notes.append(f"Read {name} as categorical: {column.text_count:,} of its values are not numbers.")
    return notes


def format_exclusion_note(name: str, reason: str, is_inferred: bool = False) -> str:
    advice = (
        f"; to include it, name it in the option {format_option('features')}"
        if is_inferred and reason != ID_REASON
        else ""
    )
    return f"Excluded {name}: {reason}{advice}."


def _check_numeric_column(name: str, advice: str, table: Table) -> None:
    column = table.columns[name]
    if isinstance(column, DictionaryColumn) and column.is_non_numeric.any():
        if column.normalized_text[column.codes[column.find_first_row(column.is_non_numeric)]] == normalize_text(name):
            advice = "It repeats the header, so the input may contain two tables"
        table.get_numbers(name, f". {advice}")
