"""Reading delimited text one block at a time.

The `csv` module defines the result. Each block is first passed to a bulk parser (NumPy or pyarrow), whose output is
accepted only if every record is regular, so all parsers produce the same columns and the same errors.
"""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from berkson.data.matrices import Floats, Integers
from berkson.io.bulk import ParseRequest, parse_block
from berkson.io.lines import LineReader, split_lines
from berkson.io.sniffer import ROW_NAMES, CsvFormat, is_blank, is_numeric_field, split_records
from berkson.io.table import Column, DictionaryColumn, Source, Table, has_missing_values
from berkson.io.values import DecimalSeparator, normalize_text
from berkson.report.text import format_count

_POINT_BEFORE_DIGIT = re.compile(r"\.\d")
_TOTALS_LABEL = re.compile(r'[\s",;|]*((?:grand |sub)?totals?|sum|average):?"?\s*[\t ,;|]', re.IGNORECASE)


class DelimitedFile(Source):
    def __init__(self, reader: LineReader, csv_format: CsvFormat, decimal: str | None, keep_empty_rows: bool) -> None:
        super().__init__(csv_format.names, DecimalSeparator(decimal, csv_format.delimiter))
        self.decimal.detect_separator(chain.from_iterable(csv_format.sample_rows))
        if csv_format.preamble_line_count:
            self.notes.append(f"The table starts at line {csv_format.preamble_line_count + 1}.")
        self._reader, self._format, self._keep_empty_rows = reader, csv_format, keep_empty_rows
        self._index_of = {name: index for index, name in enumerate(self.names)}
        self._is_one_record_per_line = True  # in the previous block
        self._blank_line = re.compile(rf'\n(?:[{csv_format.delimiter}"]|[^\S\n])*+\n')

    def sample_values(self, name: str) -> Sequence[str]:
        index = self._index_of[name]
        return [row[index] for row in self._format.sample_rows if index < len(row)]

    def read_tables(self, names: Sequence[str], string_columns: Collection[str]) -> Iterator[Table]:
        indices = [self._index_of[name] for name in names]
        string_fields = {self._index_of[name] for name in string_columns}.intersection(indices)
        request = ParseRequest(self._format.field_count, self.decimal, indices, string_fields)
        if self.na_values is not None:
            request = replace(request, missing_texts=frozenset({"", *self.na_values}))
        self._convert_rows([row for row in self._format.sample_rows if len(row) >= len(self.names)], request)
        text, line_range = self._reader.read_block()
        while text:
            columns, line_numbers = self._parse_block(text, line_range, request)
            dictionaries = (column.dictionary for column in columns if isinstance(column, DictionaryColumn))
            self.decimal.detect_separator(chain.from_iterable(dictionaries))
            table = Table(dict(zip(names, columns, strict=True)), line_numbers, "line", self.decimal)
            check_no_repeated_header(table)
            parsed_text, (text, line_range) = text, self._reader.read_block()
            if len(table):
                if not text and not self._keep_empty_rows:
                    check_no_totals_row(parsed_text, f"line {line_numbers[-1]}")
                yield table

    def _parse_block(self, text: str, line_range: range, request: ParseRequest) -> tuple[list[Column], Integers]:
        """Return the columns and each row's line number, from the fastest parser that accepts the block."""
        was_tried = self._is_one_record_per_line
        if was_tried and (columns := self._parse_in_bulk(text, len(line_range), request)):
            return columns, np.arange(line_range.start, line_range.stop)
        lines = split_lines(text)
        records = self._find_records(lines)
        self._is_one_record_per_line = len(records) == len(line_range)
        if records and not (was_tried and self._is_one_record_per_line):
            last_record = next(reversed(records.values()))
            if columns := self._parse_in_bulk("".join(records.values()), len(records), request, last_record):
                return columns, line_range.start + np.array(list(records))
        rows, line_numbers = self._parse_with_csv(lines, line_range.start)
        return self._convert_rows(rows, request), line_numbers

    def _find_records(self, lines: list[str]) -> dict[int, str]:
        """Map each non-empty record's first line index to its text. Push back a record that the block truncates."""
        delimiter = self._format.delimiter
        padding = " \t\n" if self._keep_empty_rows else f' \t\n"{delimiter}'
        records, end = {}, 0
        for start, line in enumerate(lines):
            if start < end:
                continue
            if '"' in line and line.count('"') % 2:
                csv_reader = split_records(map(lines.__getitem__, range(start, len(lines))), delimiter, strict=True)
                try:
                    next(csv_reader)
                except csv.Error:
                    if start:
                        self._reader.unread_text("".join(lines[start:]))
                        del lines[start:]
                    break
                end = start + csv_reader.line_num
                line = "".join(lines[start:end])
            if (content := line.lstrip(padding))[:1].isspace():
                return {}  # possibly a row of other whitespace, such as no-break spaces, which a bulk parser would keep
            if content:
                records[start] = line
            elif self._keep_empty_rows and (len(self.names) == 1 or (delimiter == "\t" and "\t" in line)):
                return {}  # a row of missing values, which a bulk parser might skip
        return records

    def _parse_in_bulk(
        self, text: str, row_count: int, request: ParseRequest, last_record: str = ""
    ) -> list[Column] | None:
        """Return the columns, or None if the block is irregular. Without `last_record`, each line is one record."""
        requested_count, unnamed = len(request.indices), range(len(self.names), request.field_count)
        # Until the decimal separator is detected, 1.234 must keep its raw text.
        is_ambiguous = not self.decimal.detected_separator and "." in text and _POINT_BEFORE_DIGIT.search(text)
        string_fields = {*unnamed, *(request.indices if is_ambiguous else request.string_fields)}
        indices, is_multiline = [*request.indices, *unnamed], bool(last_record)
        request = replace(request, indices=indices, string_fields=string_fields, has_multiline_fields=is_multiline)
        try:
            # The bulk parsers accept an unclosed quote on the last line.
            last_lines = split_lines(last_record or text[text.rfind("\n", 0, -1) + 1 :])
            next(split_records(last_lines, self._format.delimiter, strict=True))
            columns = parse_block(text, request)
        except (ValueError, csv.Error):
            return None
        string_columns = {index: column for index, column in enumerate(columns) if isinstance(column, DictionaryColumn)}
        is_regular = (
            len(columns[0]) == row_count
            and all(map(_is_parsed_as_by_csv, string_columns.values()))
            and not (has_missing_values(columns[0]) and not last_record and self._blank_line.search("\n" + text))
            and all(is_blank(string_columns[index].normalized_text) for index in range(requested_count, len(columns)))
        )
        return columns[:requested_count] if is_regular else None

    def _parse_with_csv(self, lines: list[str], first_line: int) -> tuple[list[list[str]], Integers]:
        """Return the rows and the line number at which each starts. A quoted field may continue past the block."""
        column_count, delimiter = len(self.names), self._format.delimiter
        line_count, rows, line_numbers, start = len(lines), [], [], 0

        def generate_lines() -> Iterator[str]:
            yield from lines[:line_count]
            while block := self._reader.read_block(1)[0]:
                line, _, remainder = block.partition("\n")
                self._reader.unread_text(remainder)
                lines.append(line + "\n")
                yield lines[-1]

        csv_reader = split_records(generate_lines(), delimiter)
        try:
            for fields in csv_reader:
                if csv_reader.line_num > start + 1 or (fields and fields[-1].endswith("\n")):
                    # An unbalanced quote consumes the following rows, which only strict mode detects.
                    next(split_records(lines[start : csv_reader.line_num], delimiter, strict=True))
                is_empty = not (fields and fields[0].strip()) and is_blank(fields)
                if not is_empty and len(fields) != column_count:
                    _check_field_count(first_line + start, fields, column_count)
                if not is_empty or (self._keep_empty_rows and max(len(fields), 1) >= column_count):
                    rows.append([""] * column_count if is_empty else fields)
                    line_numbers.append(first_line + start)
                start = csv_reader.line_num
                if start >= line_count:
                    break
        except csv.Error as error:
            problem = "a quote is opened and not properly closed"
            if "limit" in str(error):
                problem = f"a field exceeds the limit of {csv.field_size_limit():,} characters, or {problem}"
            raise ValueError(f"line {first_line + start}: {problem}") from None
        return rows, np.array(line_numbers, np.int64)

    def _convert_rows(self, rows: list[list[str]], request: ParseRequest) -> list[Column]:
        """Convert rows to columns, and record their types in `request` for the next block."""
        transposed = list(zip(*rows, strict=False)) or [()] * len(self.names)
        columns: list[Column] = []
        for index in request.indices:
            fields = transposed[index]
            numbers = None if index in request.string_fields else _parse_floats(fields, request)
            if numbers is None:
                request.string_fields.add(index)
            elif not request.missing_texts.isdisjoint(fields):
                request.nullable_fields.add(index)
            columns.append(DictionaryColumn.from_values(fields, self.decimal) if numbers is None else numbers)
        return columns


def _parse_floats(fields: Sequence[str], request: ParseRequest) -> Floats | None:
    """Return None unless every field is missing or an unambiguous number without grouping."""
    decimal_separator = request.decimal.detected_separator
    texts = list(map(dict.fromkeys(request.missing_texts, "nan").get, fields, fields))
    joined = "\0".join(texts)
    if "_" in joined or (decimal_separator != "." and "." in joined):  # Python's float parses 1_0 as ten
        return None
    if decimal_separator == ",":
        texts = [text.replace(",", ".") for text in texts]
    try:
        return np.fromiter(map(float, texts), np.float64, len(texts))
    except ValueError:
        return None


def _is_parsed_as_by_csv(column: DictionaryColumn) -> bool:
    """Unlike the bulk parsers, `csv` limits a field's size and recognizes a quote after leading spaces."""
    fields = list(map(str, column.dictionary))
    if max(map(len, fields), default=0) > csv.field_size_limit():
        return False
    joined = "\n" + "\n".join(fields)
    return '"' not in joined or not re.search(r'\n +"', joined)


def _check_field_count(line_number: int, fields: Sequence[str], column_count: int) -> None:
    if len(fields) < column_count or not is_blank(fields[column_count:]):
        actual, expected = format_count(len(fields), "field"), format_count(column_count, "column")
        is_caption = len(fields) == 1 and not is_numeric_field(fields[0])
        hint = f"; if {fields[0].strip()[:40]!r} starts a second table or a footnote, remove it" if is_caption else ""
        raise ValueError(f"line {line_number} has {actual}, but the table has {expected}{hint}")


def check_no_repeated_header(table: Table) -> None:
    columns = {name: column for name, column in table.columns.items() if name != ROW_NAMES}
    if len(columns) < 2 or not all(isinstance(column, DictionaryColumn) for column in columns.values()):
        return
    is_header = np.ones(len(table), np.bool_)
    for name in columns:
        column = table.get_dictionary_column(name)
        is_header &= (np.array(column.normalized_text, object) == normalize_text(name))[column.codes]
        if not is_header.any():
            return
    line_number = table.line_numbers[is_header.argmax()]
    raise ValueError(f"{table.unit} {line_number} repeats the header; remove it, or split the input into two tables")


def check_no_totals_row(text: str, location: str) -> None:
    start = text.rfind("\n", 0, len(text.rstrip(' \t\n",;|'))) + 1
    match = _TOTALS_LABEL.match(text, start)
    # If "total" is an ordinary level, it also occurs in earlier rows.
    if match and text.find(match[1], 0, start) < 0:
        raise ValueError(f"{location} appears to be a row of totals ({match[1]!r}); remove it")
