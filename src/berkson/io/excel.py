"""The adapter for Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any
from xml.etree import ElementTree

import numpy as np
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from berkson.errors import format_option
from berkson.io.delimited import check_no_repeated_header, check_no_totals_row
from berkson.io.frames import convert_sequence
from berkson.io.input_file import InputFile, translate_errors
from berkson.io.sniffer import Record, is_blank, locate_table
from berkson.io.table import SAMPLE_ROWS, Source, Table, has_missing_values
from berkson.io.values import DecimalSeparator, convert_to_value, format_value
from berkson.report.text import format_list

_FORMAT_NAME = "a workbook"
_UNCALCULATED_FORMULA = re.compile(rb'<c (?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(<v ?/>|<v></v>)?</c>')
_ODS_ROW_SPAN = re.compile(rb'number-rows-spanned="(?!1")')
_ODS_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class Workbook(Source):
    """One sheet, read as one chunk. Its title and header are detected as in delimited text."""

    def __init__(self, file: InputFile) -> None:
        self._file, (sheet, sheet_count) = file, _select_sheet(file)
        is_ods = _is_ods(file)
        with translate_errors(file.path, _FORMAT_NAME):
            rows: list[list[Any]] = sheet.to_python(preserve_errors=True, empty_as_none=True)
            merged_ranges = _read_ods_merged_ranges(file, sheet.name) if is_ods else sheet.merged_cell_ranges
        top, left = sheet.start or (0, 0)
        records = (Record(top + index, top + index + 1, _format_row(row), "row") for index, row in enumerate(rows))
        sample = list(islice((record for record in records if not is_blank(record.fields)), SAMPLE_ROWS))
        if not sample:
            raise ValueError(f"sheet {sheet.name!r} of {file.path} is empty")
        table_format = locate_table(sample, "", file.options.header, file.expected_names)
        start = max(table_format.data_start - top, 0)
        _fill_merged_cells(rows, merged_ranges, top, left, start, is_ods)
        indices = [index for index in range(start, len(rows)) if not _is_empty_row(rows[index])]
        if file.keep_empty_rows and indices:
            indices = list(range(indices[0], indices[-1] + 1))
        self._row_numbers = np.array(indices, np.int64) + top + 1
        cells = list(zip(*map(rows.__getitem__, indices), strict=True)) or [()] * len(rows[0])

        super().__init__([], DecimalSeparator(file.options.decimal))
        self._cells: dict[str, Sequence[Any]] = {}
        header = next((record.fields for record in sample if record.end == table_format.data_start), None)
        has_header = table_format.data_start > table_format.preamble_line_count
        self._select_columns(table_format.names, cells, header if has_header else None)
        if not self.names:
            raise ValueError(f"sheet {sheet.name!r} of {file.path} has no table")
        if sheet_count > 1:
            self.notes.append(f"Read the sheet {sheet.name!r}; {format_option('sheet')} selects another.")
        if table_format.preamble_line_count:
            self.notes.append(f"The table starts at row {table_format.preamble_line_count + 1}.")
        if indices and not file.keep_empty_rows:
            _check_last_row(cells, int(self._row_numbers[-1]))

    def _select_columns(self, names: list[str], cells: Sequence[Sequence[Any]], header: list[str] | None) -> None:
        is_beside_table = False
        for index, (name, values) in enumerate(zip(names, cells, strict=False)):
            is_unnamed = header is None or not header[index].strip()
            # A spacer, and any remarks or smaller table after it.
            is_beside_table = (is_unnamed or is_beside_table) and 2 * values.count(None) > len(values)
            if is_beside_table and not is_unnamed and name not in self._file.expected_names:
                self.notes.append(f"Skipped {name}: it is beside the table, after an unnamed column.")
            elif not is_beside_table or name in self._file.expected_names:
                self.names.append(name)
                self._cells[name] = values

    def read_tables(self, names: Sequence[str], string_columns: Collection[str]) -> Iterator[Table]:
        columns = {name: convert_sequence(self, name, self._cells[name], name in string_columns) for name in names}
        table = Table.from_typed_columns(columns, self.decimal)
        table.line_numbers = self._row_numbers
        check_no_repeated_header(table)
        if any(map(has_missing_values, columns.values())):
            _check_formulas_calculated(self._file)
        if len(table):
            yield table


def _select_sheet(file: InputFile) -> tuple[Any, int]:
    """Return the requested sheet, or else the only visible one with a table; and the number of candidates."""
    requested = file.options.sheet
    with translate_errors(file.path, f"{_FORMAT_NAME}, or has a password"):
        workbook = CalamineWorkbook.from_filelike(file.stream)
        metadata = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in metadata]
        if requested is None:
            selected = [sheet.name for sheet in metadata if sheet.visible == SheetVisibleEnum.Visible]
        elif isinstance(requested, int):
            selected = names[requested:][:1]
        else:
            selected = [name for name in names if name.casefold() == str(requested).casefold()]
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=not _is_ods(file)) for name in selected]
    if not sheets:
        raise ValueError(f"{file.path} has no sheet {requested!r}; its sheets are {format_list(names)}")
    sheets = [sheet for sheet in sheets if sheet.start] or sheets[:1]
    # A sheet of notes is a single column, or a line or two.
    tables = [sheet for sheet in sheets if sheet.width > 1 and sheet.height > 2] or sheets
    if len(tables) > 1:
        choices, option = format_list([sheet.name for sheet in sheets]), format_option("sheet", tables[0].name)
        raise ValueError(f"{file.path} has the sheets {choices}; select one, as in {option}")
    return tables[0], len(sheets)


def _is_ods(file: InputFile) -> bool:
    """Given a `Path` that ends in .ods, pandas writes Excel's format."""
    return file.suffix == ".ods" and "content.xml" in zipfile.ZipFile(file.stream).namelist()


def _read_ods_merged_ranges(file: InputFile, sheet_name: str) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """Return the first and last (row, column) of each vertical merge, which calamine omits for this format."""
    content = zipfile.ZipFile(file.stream).read("content.xml")
    if not _ODS_ROW_SPAN.search(content):
        return []
    tables = ElementTree.fromstring(content).iter(f"{_ODS_NAMESPACE}table")
    table = next(table for table in tables if table.get(f"{_ODS_NAMESPACE}name") == sheet_name)
    ranges, row_index = [], 0
    for row in table.iter(f"{_ODS_NAMESPACE}table-row"):
        column_index = 0
        for cell in row:
            if (span := int(cell.get(f"{_ODS_NAMESPACE}number-rows-spanned", 1))) > 1:
                ranges.append(((row_index, column_index), (row_index + span - 1, column_index)))
            column_index += int(cell.get(f"{_ODS_NAMESPACE}number-columns-repeated", 1))
        row_index += int(row.get(f"{_ODS_NAMESPACE}number-rows-repeated", 1))
    return ranges


def _fill_merged_cells(
    rows: list[list[Any]], merged_ranges: Any, top: int, left: int, start: int, is_ods: bool
) -> None:
    """Fill the merged cells from `rows[start]` on. `top` and `left` locate `rows` in the sheet."""
    for (first_row, first_column), (last_row, _) in merged_ranges:
        # A merged cell stores its value only in its first row.
        if start <= first_row - top < len(rows) and 0 <= first_column - left < len(rows[0]):
            for row in rows[first_row - top + 1 : last_row - top + 1]:
                if is_ods and row[first_column - left] is not None:
                    break  # pandas writes spans that overlap the next value
                row[first_column - left] = rows[first_row - top][first_column - left]


def _format_row(row: list[Any]) -> list[str]:
    return list(map(format_value, map(convert_to_value, row)))


def _is_empty_row(row: list[Any]) -> bool:
    return not isinstance(row[-1], float) and all(cell is None or not str(cell).strip() for cell in row)


def _check_last_row(columns: Sequence[Sequence[Any]], row_number: int) -> None:
    for cells in columns:
        if isinstance(cells[-1], str) and cells.count(cells[-1]) == 1:
            check_no_totals_row(f"{cells[-1]}\t", f"row {row_number}")


def _check_formulas_calculated(file: InputFile) -> None:
    """A program may write formulas without their results, and calamine returns those cells as empty."""
    if file.suffix not in (".xlsx", ".xlsm"):
        return
    with translate_errors(file.path, _FORMAT_NAME), zipfile.ZipFile(file.stream) as archive:
        sheets = (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/"))
        is_uncalculated = any(b"</f>" in xml and _UNCALCULATED_FORMULA.search(xml) for xml in sheets)
    if is_uncalculated:
        raise ValueError(f"{file.path} has formulas without results; open it in a spreadsheet program and save it")
