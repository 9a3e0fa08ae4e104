"""LIBSVM files: each line has a label, then `index:value` for each nonzero feature."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import numpy as np

from berkson.data.csr import Csr
from berkson.data.matrices import Integers
from berkson.io.limits import MAX_LIBSVM_INDEX
from berkson.io.lines import LineReader
from berkson.io.table import DictionaryColumn, Source, Table, compute_row_pointers
from berkson.io.values import DecimalSeparator

LABEL = "label"
_SAMPLE_ROWS = 20
_COMMENT_OR_QUERY_ID = re.compile(r"#.*|[ \t]qid:\d+")
_PAIR = r"\d++:[-+.\deE]++"
_PAIRS = re.compile(rf"(?:{_PAIR}(?:[ \t]++|\Z))*+", re.ASCII)
_ROW = re.compile(r"\s*[^\s:,;]+([ \t]+\d+:[^\s:]+)*\s*")


def is_libsvm(lines: list[str]) -> bool:
    uncommented = (_COMMENT_OR_QUERY_ID.sub("", line) for line in lines)
    rows = list(islice(filter(str.strip, uncommented), _SAMPLE_ROWS))
    matching = [row for row in rows if _ROW.fullmatch(row)]
    return bool(matching) and matching[0] is rows[0] and 2 * len(matching) > len(rows) and ":" in "".join(matching)


def format_feature_name(index: int) -> str:
    return f"x{index}"


def parse_feature_indices(names: Sequence[str]) -> Integers:
    for name in names:
        if not (name[:1] == "x" and name[1:].isdecimal()):
            raise ValueError(f"there is no column {name!r}; a LIBSVM file's features are x1, x2, ... by index")
    return np.array([int(name[1:]) for name in names], np.int64)


class LibsvmFile(Source):
    """The only named column is the label."""

    is_sparse = True

    def __init__(self, reader: LineReader) -> None:
        super().__init__([LABEL], DecimalSeparator("."))
        self._reader = reader

    def read_tables(self, names: Sequence[str], string_columns: Collection[str]) -> Iterator[Table]:
        while (block := self._reader.read_block())[0]:
            text, line_range = block
            if "#" in text or "q" in text:
                text = _COMMENT_OR_QUERY_ID.sub("", text)
            labels, rows, line_numbers = [], [], []
            for line_number, line in enumerate(text.split("\n"), line_range.start):
                if parts := line.split(None, 1):
                    if ":" in parts[0]:
                        raise ValueError(f"line {line_number} has no label before its index:value pairs")
                    labels.append(parts[0])
                    rows.append(parts[1] if len(parts) > 1 else "")
                    line_numbers.append(line_number)
            if labels:
                column, features = DictionaryColumn.from_values(labels, self.decimal), _parse_pairs(rows, line_numbers)
                yield Table({LABEL: column}, np.array(line_numbers), "line", self.decimal, features)


def _parse_pairs(rows: list[str], line_numbers: list[int]) -> Csr:
    joined = " ".join(rows).strip()
    try:
        if not _PAIRS.fullmatch(joined):
            raise ValueError
        numbers = np.loadtxt([joined.replace(":", " ")], comments=None, ndmin=1) if joined else np.empty(0)
        indices, values = numbers[0::2], numbers[1::2].copy()
        if np.isinf(values).any() or indices.max(initial=0) > MAX_LIBSVM_INDEX:
            raise ValueError
        lengths = np.array([row.count(":") for row in rows])
        # Indices normally increase within a row, which excludes duplicates without sorting.
        coordinates = np.repeat(np.arange(len(rows)) << 32, lengths) + indices.astype(np.int64)
        if (np.diff(coordinates) <= 0).any() and len(np.unique(coordinates)) < len(coordinates):
            raise ValueError
    except ValueError:
        raise ValueError(_describe_first_error(rows, line_numbers)) from None
    return Csr(values, indices.astype(np.int32), compute_row_pointers(lengths), (len(rows), MAX_LIBSVM_INDEX + 1))


def _describe_first_error(rows: list[str], line_numbers: list[int]) -> str:
    for row, line_number in zip(rows, line_numbers, strict=True):
        seen_indices = set()
        for pair in row.split():
            index, _, value = pair.partition(":")
            try:
                if not re.fullmatch(_PAIR, pair, re.ASCII) or not np.isfinite(float(value)):
                    raise ValueError
            except ValueError:
                return f"line {line_number}: {pair[:60]!r} is not an index:value pair with a finite value"
            if (number := float(index)) > MAX_LIBSVM_INDEX:
                return f"line {line_number}: index {index[:30]} exceeds the limit of {MAX_LIBSVM_INDEX:,}"
            if number in seen_indices:
                return f"line {line_number}: index {number:.0f} is duplicated"
            seen_indices.add(number)
    return f"lines {line_numbers[0]} to {line_numbers[-1]}: pairs must be separated by spaces or tabs"
