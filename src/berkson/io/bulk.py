"""Parsing a regular block of delimited text in one library call. An irregular block raises ValueError."""

import re
import sys
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from berkson.io.lines import split_lines
from berkson.io.table import Column, DictionaryColumn, has_missing_values, make_code_table
from berkson.io.values import MISSING_VARIANTS, DecimalSeparator

_ARROW_MIN_CHARACTERS = 3_000_000  # the block size that amortizes importing pyarrow
_ARROW_IMPORT_COST_RATIO = 60  # of importing it to calling it: once imported, it is faster on blocks this much smaller
_ARROW_MAX_FIELDS = 1_000  # above this, its per-column overhead makes it slower than NumPy

_SWAP_POINT_AND_COMMA = str.maketrans(".,", ",.")
_OTHER_WHITESPACE = re.compile(r"[^\S \t\n]")
_DIGIT_UNDERSCORE = re.compile(r"_(?<=\d_)\d")  # Python's float parses 1_0 as ten


@dataclass(frozen=True)
class ParseRequest:
    """The indices of the fields to return, and their types as observed in earlier rows."""

    field_count: int
    decimal: DecimalSeparator
    indices: list[int]
    string_fields: set[int]  # returned as a `DictionaryColumn`
    nullable_fields: set[int] = field(default_factory=set)  # numeric, with missing values
    has_multiline_fields: bool = False
    missing_texts: frozenset[str] = MISSING_VARIANTS  # in numeric fields


class _NullableFloatParser(dict[str, float]):
    """NumPy's parser has no missing values. A lookup here converts a field without executing Python bytecode."""

    __missing__ = staticmethod(float)


def parse_block(text: str, request: ParseRequest) -> list[Column]:
    """Parse with pyarrow if it is installed and faster for this block, and otherwise with NumPy."""
    min_characters = _ARROW_MIN_CHARACTERS // (_ARROW_IMPORT_COST_RATIO if "pyarrow" in sys.modules else 1)
    is_arrow_faster = len(text) >= min_characters and request.field_count <= _ARROW_MAX_FIELDS
    if is_arrow_faster and request.decimal.delimiter != " " and find_spec("pyarrow"):
        from berkson.io.arrow import parse_with_arrow

        is_string = {index: index in request.string_fields for index in request.indices}
        return parse_with_arrow(text, request.field_count, is_string, request.decimal, request.missing_texts)
    try:
        return _parse_with_numpy(text, request)
    except ValueError:
        non_nullable_fields = set(request.indices) - request.string_fields - request.nullable_fields
        if not non_nullable_fields:
            raise
    # The usual cause is a column's first missing value. Making every field nullable is still much faster than `csv`.
    columns = _parse_with_numpy(text, replace(request, nullable_fields=request.nullable_fields | non_nullable_fields))
    for index, column in zip(request.indices, columns, strict=True):
        if index in non_nullable_fields and (isinstance(column, DictionaryColumn) or has_missing_values(column)):
            request.nullable_fields.add(index)
    return columns


def _parse_with_numpy(text: str, request: ParseRequest) -> list[Column]:
    decimal = request.decimal
    if text.isspace() or (decimal.delimiter == " " and not text.isascii() and _OTHER_WHITESPACE.search(text)):
        raise ValueError("the block is empty, or contains whitespace that only NumPy treats as a delimiter")
    # NumPy does not parse decimal commas, so commas and points are swapped, and swapped back in string fields.
    swap = _SWAP_POINT_AND_COMMA if decimal.detected_separator == "," else {}
    text, delimiter = text.translate(swap) if swap else text, decimal.delimiter.translate(swap)
    has_underscores = request.nullable_fields and "_" in text and _DIGIT_UNDERSCORE.search(text)
    string_fields = request.string_fields | (request.nullable_fields if has_underscores else set())
    code_tables = {index: make_code_table() for index in string_fields}
    nullable_floats = _NullableFloatParser.fromkeys((code.translate(swap) for code in request.missing_texts), np.nan)
    converters: dict[Any, Any] = dict.fromkeys(request.nullable_fields, nullable_floats.__getitem__)
    converters |= {index: code_table.__getitem__ for index, code_table in code_tables.items()}
    dtypes = ["U1"] * request.field_count  # unrequested fields are still counted, to detect a wrong field count
    for index in request.indices:
        dtypes[index] = "i4" if index in code_tables else "f8"
    records = np.loadtxt(
        split_lines(text) if request.has_multiline_fields else text.split("\n"),
        dtype=[(str(index), dtype) for index, dtype in enumerate(dtypes)],
        delimiter=None if delimiter == " " else delimiter,
        converters=converters,
        encoding=None,
        quotechar='"',
        comments=None,
        ndmin=1,
    )
    columns: dict[int, Any] = {index: records[str(index)].copy() for index in request.indices}
    for index, code_table in code_tables.items():
        dictionary = [str(value).translate(swap) for value in code_table] if swap else [*code_table]
        columns[index] = DictionaryColumn(columns[index], dictionary, decimal)
    return list(columns.values())
