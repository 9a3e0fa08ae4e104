"""The adapter for Weka's ARFF files, dense or sparse."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import arff
import numpy as np

from berkson.data.matrices import Floats
from berkson.io.bulk import ParseRequest, parse_block
from berkson.io.frames import convert_sequence
from berkson.io.input_file import InputFile, translate_errors
from berkson.io.table import Column, DeclaredLevels, DictionaryColumn, Source, Table
from berkson.io.text_file import translate_decoding_errors
from berkson.io.values import DecimalSeparator

_ATTRIBUTE = r"""(?im)^([ \t]*+@attribute[ \t]++(?:'[^'\n]*'|"[^"\n]*"|[^\s{]++)[ \t]++)"""
# The library rejects dates, and truncates the fractions that Weka allows in an integer attribute.
_TYPE_REPLACEMENTS = {_ATTRIBUTE + r"date\b.*": r"\1string", _ATTRIBUTE + r"integer\b.*": r"\1numeric"}
_SKIPPED_LINE = re.compile(r"\n[ \t]*+(%.*)?(?=\n)")
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


class ArffFile(Source):
    """Read as one chunk."""

    def __init__(self, file: InputFile) -> None:
        with translate_decoding_errors(file.options.encoding):
            text = io.TextIOWrapper(io.BytesIO(file.stream.read()), file.options.encoding).read()
        header, *remainder = re.split(r"(?i)(\n[ \t]*@data.*)", text, maxsplit=1)
        for pattern, replacement in _TYPE_REPLACEMENTS.items():
            header = re.sub(pattern, replacement, header)
        # The library requires a space after each keyword, where Weka also accepts a tab.
        header, rows = "".join([header.replace("\t", " "), *remainder[:1]]), "".join(remainder[1:])
        with translate_errors(file.path, "an ARFF file"):
            self._types: dict[str, Any] = dict(_load_document(header)["attributes"])
            super().__init__(list(self._types), DecimalSeparator("."))
            columns = _parse_dense_rows(rows, list(self._types.values())) or zip(
                *_load_document(header + rows)["data"], strict=True
            )
        self._values = dict(zip(self.names, columns, strict=False))

    def read_tables(self, names: Sequence[str], string_columns: Collection[str]) -> Iterator[Table]:
        if self._values:
            yield Table.from_typed_columns({name: self._convert_values(name) for name in names}, self.decimal)

    def _convert_values(self, name: str) -> Column:
        levels, column = self._types[name], convert_sequence(self, name, self._values[name], as_string=False)
        if isinstance(column, DictionaryColumn):
            column.is_categorical = True
        elif isinstance(levels, list):
            if all(isinstance(level, str) and _INTEGER.fullmatch(level) for level in levels):
                levels = list(map(int, levels))
            codes = np.nan_to_num(column, nan=-1).astype(np.int32)
            declared = DeclaredLevels.from_categories(levels, is_ordered=False)
            return DictionaryColumn.from_typed_values(codes, levels, self.decimal, declared)
        return column


def _load_document(text: str) -> Any:
    try:
        return arff.loads(text, encode_nominal=True)
    except arff.ArffException as error:  # its __str__ fails if the message quotes a percent sign
        raise ValueError(error.message.replace("%d", str(error.line), 1)) from None


def _parse_dense_rows(text: str, types: list[Any]) -> list[Floats] | None:
    """Return each attribute's numbers or level indices, or None unless the rows are plain comma-separated values.

    The library defines the result, but takes ten times as long as a bulk parser.
    """
    nominal = {index: levels for index, levels in enumerate(types) if isinstance(levels, list)}
    text = _SKIPPED_LINE.sub("", text + "\n")[1:]
    has_irregular_quotes = "'" in text and ("'?'" in text or "''" in text or text.count("'") % 2)
    if not text or "STRING" in types or has_irregular_quotes or any(character in text for character in '"\\{\ufeff'):
        return None
    decimal, missing_texts = DecimalSeparator(".", ","), frozenset({"?", ""})
    request = ParseRequest(len(types), decimal, list(range(len(types))), set(nominal), missing_texts=missing_texts)
    with suppress(ValueError, KeyError):
        columns: list[Any] = parse_block(text.replace("'", '"'), request)
        for index, levels in nominal.items():
            code_of = {level: code for code, level in enumerate(levels)} | dict.fromkeys(missing_texts, np.nan)
            columns[index] = np.array([code_of[value] for value in columns[index].dictionary], float)[
                columns[index].codes
            ]
        if all(isinstance(column, np.ndarray) for column in columns) and len(columns[0]) == text.count("\n"):
            return columns
    return None
