"""Columns of CSV fields for standard output."""

import sys
from collections.abc import Sequence

import numpy as np

from berkson.data.matrices import Floats, Integers
from berkson.io.table import Table
from berkson.io.values import Value, format_value
from berkson.report.predictions import format_csv_fields, format_csv_rows
from berkson.report.text import escape_control_characters


def format_header(names: Sequence[str]) -> str:
    return format_csv_rows([name] for name in format_texts(names))


def format_texts(texts: Sequence[str]) -> Sequence[str]:
    """A terminal would act on control characters, while a file or a pipe must get the text as it is."""
    return format_csv_fields(list(map(escape_control_characters, texts)) if sys.stdout.isatty() else texts)


def format_levels(levels: Sequence[Value], codes: Integers) -> list[str]:
    texts = format_texts([(level if isinstance(level, str) else format_value(level)).strip(" ") for level in levels])
    return list(map(texts.__getitem__, codes.tolist()))


def format_kept_columns(table: Table, names: Sequence[str]) -> list[list[str]]:
    return [format_levels(column.dictionary, column.codes) for column in map(table.get_dictionary_column, names)]


def format_numbers(values: Floats) -> list[str]:
    texts = list(map(repr, values.tolist()))
    for row in np.flatnonzero(np.isnan(values)).tolist():
        texts[row] = ""
    return texts
