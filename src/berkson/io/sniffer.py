"""Detecting a delimited file's delimiter, preamble and header from its first lines."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress, count, islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

from berkson.errors import format_option
from berkson.io.limits import MAX_COLUMNS
from berkson.io.names import normalize_column_name
from berkson.io.values import MISSING, is_number, normalize_text
from berkson.report.text import format_count

if TYPE_CHECKING:
    from _csv import Reader

ROW_NAMES = "row.names"
_DELIMITERS = "\t;|, "  # in order of preference: later ones are more likely to occur inside fields
_SAMPLE_RECORDS = 100  # enough to outnumber the lines of a preamble
_TYPE_SAMPLE_ROWS = 20  # enough to distinguish a numeric column from a text column
_MAX_PREAMBLE_RECORDS = 10  # that are mostly filled
_CONSISTENCY_TOLERANCE = 0.8  # a preamble or a footnote lowers the true delimiter's consistency


class CsvFormat(NamedTuple):
    delimiter: str
    names: list[str]
    field_count: int  # exceeds the number of names if records end with a delimiter
    preamble_line_count: int
    data_start: int  # the index of the first line after the preamble and the header
    sample_rows: list[list[str]]


class Record(NamedTuple):
    start: int  # the range of its line indices
    end: int
    fields: list[str]
    unit: str = "line"  # for error messages

    @property
    def location(self) -> str:
        return f"{self.unit} {self.start + 1}"

    @property
    def is_comment(self) -> bool:
        return self.fields[0].startswith(("# ", "##")) or self.fields[0] == "#"

    @property
    def has_number(self) -> bool:
        return any(map(is_numeric_field, self.fields))

    @property
    def non_blank_count(self) -> int:
        return sum(map(bool, map(str.strip, self.fields)))

    def has_field_count(self, field_count: int) -> bool:
        return len(self.fields) >= field_count and is_blank(self.fields[field_count:])


def split_records(lines: Iterable[str], delimiter: str, strict: bool = False) -> "Reader":
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def is_blank(fields: Sequence[str]) -> bool:
    return not any(map(str.strip, fields))


def _count_unpadded_fields(fields: Sequence[str]) -> int:
    """Return the number of fields up to the last that is not blank."""
    return max(compress(count(1), map(str.strip, fields)), default=0)


def is_numeric_field(field: str) -> bool:
    return is_number(normalize_text(field))


def sniff_format(lines: list[str], header: bool | None, expected_names: Collection[str]) -> CsvFormat:
    """Detect the format. A record that contains all of `expected_names` is the header."""
    expected = set(map(normalize_column_name, expected_names))
    if len(expected) == 1 and normalize_column_name(next(filter(str.strip, lines), "").replace('"', "")) in expected:
        delimiter, records = "\t", list(_read_records(lines, "\t"))  # one column, which may contain spaces and commas
    else:
        delimiter, records = _detect_delimiter(lines)
    if not records:
        raise ValueError("the input is empty")
    return locate_table(records, delimiter, header, expected_names)


def locate_table(
    records: list[Record], delimiter: str, header: bool | None, expected_names: Collection[str]
) -> CsvFormat:
    """Find the preamble and the header among the first non-blank records of a text file or a worksheet."""
    expected = set(map(normalize_column_name, expected_names))
    field_count = _find_modal_field_count(records)[0]
    if field_count > MAX_COLUMNS:
        raise ValueError(f"the table has {field_count:,} columns; the limit is {MAX_COLUMNS:,}")
    start, has_header = _find_table_start(records, field_count, header, expected)
    first, body = records[start], records[start + has_header :]
    rows = [record.fields for record in body]
    names = _parse_header(first, rows, field_count) if has_header else [""] * field_count
    if not names[-1]:
        del names[max(1, *map(_count_unpadded_fields, [names, *rows])) :]
    if has_header:
        names[0] = names[0] or ROW_NAMES
        _check_no_second_header(body, field_count)
    names = [name or f"x{number}" for number, name in enumerate(names, 1)]
    preamble_line_count = first.start if start else 0
    data_start = first.end if has_header else preamble_line_count
    return CsvFormat(delimiter, names, max(field_count, len(names)), preamble_line_count, data_start, rows)


def _read_records(lines: list[str], delimiter: str) -> Iterator[Record]:
    reader, start = split_records(lines, delimiter), 0
    try:
        for fields in reader:
            if not is_blank(fields):
                yield Record(start, reader.line_num, fields)
            start = reader.line_num
    except csv.Error:
        return  # a wrong delimiter, or an error that the parser will report with its line number


def _find_modal_field_count(records: list[Record]) -> tuple[int, float]:
    """Return the most common field count (the later in a tie), and its consistency: its fraction of the records."""
    frequencies = Counter(len(record.fields) for record in reversed(records) if not record.is_comment)
    field_count, frequency = frequencies.most_common(1)[0] if frequencies else (len(records[-1].fields), 1)
    if frequency == 1:
        field_count = max(frequencies, default=field_count)
    return field_count, frequency / max(frequencies.total(), 1)


def _detect_delimiter(lines: list[str]) -> tuple[str, list[Record]]:
    def read_sample(delimiter: str) -> list[Record]:
        return list(islice(_read_records(lines, delimiter), _SAMPLE_RECORDS))

    def rank_delimiter(delimiter: str) -> tuple[int, float]:
        fields = (field for record in samples[delimiter][-5:] for field in record.fields)
        return sum(map(is_numeric_field, fields)), consistency[delimiter]

    def select_consistent_delimiters(reference: float) -> list[str]:
        return [delimiter for delimiter in consistency if consistency[delimiter] >= _CONSISTENCY_TOLERANCE * reference]

    text = "".join(lines)
    samples = {delimiter: read_sample(delimiter) for delimiter in _DELIMITERS if delimiter in text}
    modes = {delimiter: _find_modal_field_count(records) for delimiter, records in samples.items() if records}
    consistency = {delimiter: fraction for delimiter, (field_count, fraction) in modes.items() if field_count > 1}
    if " " in consistency and len(consistency) > 1:
        # Spaces are not the delimiter if splitting at them leaves another consistent delimiter in a text field.
        non_numeric_text = "".join(field for field in samples[" "][-1].fields if not is_numeric_field(field))
        if any(other != " " and other in non_numeric_text for other in select_consistent_delimiters(consistency[" "])):
            del consistency[" "]
    if not consistency:
        records = read_sample("\t")
        if text.strip(_DELIMITERS + '\n"') and not records:
            raise ValueError(f"a field of the first row exceeds the limit of {csv.field_size_limit():,} characters")
        return "\t", records
    # Decimal commas can split records as consistently as the true delimiter, but do not yield more numeric fields.
    candidates = select_consistent_delimiters(max(consistency.values()))
    best = max(candidates, key=rank_delimiter) if len(candidates) > 1 else candidates[0]
    return best, samples[best]


def _find_table_start(
    records: list[Record], field_count: int, header: bool | None, expected: set[str]
) -> tuple[int, bool]:
    """Return the index of the table's first record, and whether that record is a header."""

    def is_header(index: int) -> bool:
        if header is not None:
            return header
        rows = [record.fields for record in records[index + 1 :] if record.has_field_count(field_count)]
        return _is_header(records[index], rows, expected)

    def is_complete(index: int) -> bool:
        record, following = records[index], records[min(index + 1, len(records) - 1)]
        # A comment is a header only as NumPy writes one: non-numeric, and directly above the numbers.
        if record.is_comment and (record.has_number or following.is_comment or not following.has_number):
            return False
        return record.has_field_count(field_count) and 2 * record.non_blank_count > max_non_blank

    max_non_blank = min(max(record.non_blank_count for record in records[: 2 * _TYPE_SAMPLE_ROWS]), field_count)
    start = next(filter(is_complete, range(len(records))), 0)
    # In a narrow table, a line such as "Year,2024" is mostly filled, but an empty line follows it.
    for index in range(start + 1, min(start + _MAX_PREAMBLE_RECORDS, len(records))):
        above, record = records[index - 1], records[index]
        if above.non_blank_count >= max_non_blank or header is False:
            break
        if record.start > above.end and record.non_blank_count == max_non_blank and not record.has_number:
            rows = [row.fields for row in records[index + 1 :]]
            if _find_text_above_numbers(list(map(normalize_text, record.fields)), rows):
                return index, True
    partial_rows = (record for record in records[:start] if record.has_field_count(field_count))
    follows_data = any(is_numeric_field(record.fields[0]) for record in partial_rows)
    if header is None and not follows_data and is_header(start):
        return start, True
    # A record above the first complete row is preamble only if it can be neither a header nor data.
    for index, record in enumerate(records[:start]):
        non_blank_count, first_field = record.non_blank_count, record.fields[0]
        is_adjacent_text = index == start - 1 and not record.has_number and non_blank_count >= min(2, field_count - 1)
        if is_adjacent_text and header is not False:
            if abs(len(record.fields) - field_count) == 1 and (header is None or non_blank_count > 1):
                return index, True  # R omits the name of the row names, and NumPy prepends "#"
            if not record.is_comment and non_blank_count > 1 and header is None:
                return index, True
        is_value = normalize_text(first_field) in MISSING or first_field in (row.fields[0] for row in records[start:])
        resembles_data = record.has_field_count(field_count) and (record.has_number or is_value)
        if not record.is_comment and (is_numeric_field(first_field) or resembles_data):
            return index, bool(header)
    return start, is_header(start)


def _find_text_above_numbers(fields: list[str], rows: list[list[str]]) -> list[int]:
    """Return the first two indices of normalized `fields` that are text, in columns mostly numeric in `rows`."""
    indices = []
    for index, (field, *column) in enumerate(zip(fields, *rows[:_TYPE_SAMPLE_ROWS], strict=False)):
        if field not in MISSING and not is_number(field):
            values = [value for value in map(normalize_text, column) if value not in MISSING]
            if 2 * sum(map(is_number, values)) > len(values):
                indices.append(index)
                if len(indices) == 2:
                    break
    return indices


def _is_header(record: Record, rows: list[list[str]], expected: set[str]) -> bool:
    def is_repeated(index: int) -> bool:
        return any(index < len(row) and normalize_text(row[index]) == fields[index] for row in rows)

    if expected and expected <= set(map(normalize_column_name, record.fields)):
        return True
    fields = list(map(normalize_text, record.fields))
    numbers = {index: field for index, field in enumerate(fields) if is_number(field)}
    text_indices = [index for index, field in enumerate(fields) if index not in numbers and field not in MISSING]
    rows = [row for row in rows if row != record.fields]
    if not rows:
        return not numbers
    mismatches = _find_text_above_numbers(fields, rows)
    if not numbers:
        return bool(mismatches or (text_indices and 2 * sum(map(is_repeated, text_indices)) <= len(text_indices)))
    # Numbers can be column names: years, or the 0, 1, 2, ... that pandas writes for unnamed columns.
    integers = [int(field) for field in numbers.values() if field.isdigit() and len(field) < 7]
    is_text_unique = not any(map(is_repeated, text_indices))
    if len(integers) == len(numbers) and is_text_unique and not all(map(is_repeated, numbers)):
        is_range = len(integers) > 1 and integers[0] <= 1 and all(b == a + 1 for a, b in pairwise(integers))
        is_years = all(1900 <= year <= 2100 for year in integers) and all(a < b for a, b in pairwise(integers))
        if mismatches and (is_years or is_range):
            return True
        if is_range and integers[0] == 0 and (len(integers) > 5 or all("." in row[min(numbers)] for row in rows)):
            return True
    if not mismatches:
        return False
    if len(text_indices) > len(numbers) and is_text_unique and len(mismatches) > 1:
        return True
    raise ValueError(
        f"{record.location}, column {mismatches[0] + 1}: {record.fields[mismatches[0]][:60]!r} is not a number, "
        f"but other fields of the line are; correct it, or specify {format_option('header', True)} if the line "
        "contains the column names"
    )


def _parse_header(header: Record, rows: list[list[str]], field_count: int) -> list[str]:
    names = [field.strip().strip("\ufeff") for field in header.fields]
    if names[0] == "#" and len(names) == field_count + 1:
        return names[1:]
    if names[0].startswith("# ") and " " not in names[0][2:]:
        names[0] = names[0][2:]
    if len(names) < field_count and not all(is_blank(row[len(names) :]) for row in rows):
        row_names = {row[0] for row in rows if row[0].strip().isdigit() or not is_numeric_field(row[0])}
        if len(names) == field_count - 1 and len(row_names) == len(rows):
            return [ROW_NAMES, *names]
        columns = format_count(len(names), "column")
        raise ValueError(f"{header.location} names {columns}, but the following rows have {field_count} fields")
    return names


def _check_no_second_header(body: list[Record], field_count: int) -> None:
    if len(body) < 3 or len(body[0].fields) != field_count or body[0].has_number:
        return
    fields, rows = list(map(normalize_text, body[0].fields)), [record.fields for record in body[1:]]
    if len(_find_text_above_numbers(fields, rows)) > 1:
        raise ValueError(f"{body[0].location} appears to be a second header or a row of units; remove it")
