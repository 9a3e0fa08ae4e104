"""The adapter for Stata, SPSS and SAS files. A value that the file declares as missing is read as a null."""

import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyreadstat

from berkson.data.matrices import Floats
from berkson.errors import format_option
from berkson.io.input_file import InputFile, translate_errors
from berkson.io.table import Column, DeclaredLevels, DictionaryColumn, Source, Table
from berkson.io.text_file import translate_decoding_errors
from berkson.io.values import SECONDS_PER_DAY, DecimalSeparator, Value, format_value, get_missing_keys, get_value_key

_MILLISECONDS_PER_DAY = 1000 * SECONDS_PER_DAY


class _Calendar(NamedTuple):
    """Dates and durations are numbers with a display format. pyreadstat recognizes only some of those formats."""

    epoch: str
    date_units: dict[str, int]  # milliseconds, by the pattern of the formats
    duration_pattern: str | None = None  # of the formats of a number of seconds


_STATA = _Calendar("1960-01-01", {r"%-?t?d.*": _MILLISECONDS_PER_DAY, r"%-?t[cC].*": 1})
_SPSS = _Calendar("1582-10-14", {r"[AEJS]?DATE|DATETIME|YMDHMS|(Q|MO|WK)YR": 1000}, r"[DM]?TIME")
_SAS = _Calendar(
    "1960-01-01",
    {
        r"(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(WEEK|WORD)DAT[EX]|(NL)?DATE|(IS|E|B)8601DA|YYMON|MONYY"
        r"|(MON|DOW)NAME|(WEEK|JUL)?DAY|MONTH|QTRR?|YEAR|JULIAN|MINGUO|NENGO": _MILLISECONDS_PER_DAY,
        r"DATETIME|(DATE|MDY)AMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM|(IS|E|B)8601D[NTXZ]": 1000,
    },
    r"TIME(AMPM)?|TOD|HHMM|HOUR|MMSS|(IS|E|B)8601T[MZ]",
)
_FORMATS: dict[str, tuple[Any, str, _Calendar]] = {
    ".dta": (pyreadstat.read_dta, "a Stata file", _STATA),
    ".sav": (pyreadstat.read_sav, "an SPSS file", _SPSS),
    ".zsav": (pyreadstat.read_sav, "an SPSS file", _SPSS),
    ".por": (pyreadstat.read_por, "an SPSS portable file", _SPSS),
    ".sas7bdat": (pyreadstat.read_sas7bdat, "a SAS file", _SAS),
    ".xpt": (pyreadstat.read_xport, "a SAS transport file", _SAS),
}
_PANDAS_MIN_BYTES = 500_000  # the file size that amortizes building a data frame
_XPORT_CARD_BYTES = 80
_XPORT_VERSION_5_HEADER = b"HEADER RECORD*******LIBRARY "
_XPORT_MEMBER_HEADER = b"HEADER RECORD*******MEMB"
_PANDAS_XPORT_ZERO = 2.0**-260  # what pandas returns for 0
_SURVEY_CODE = re.compile(r"-\d+|9+[6-9]?|8{2,}|7{2,}")  # the conventional codes of "refused" and "don't know"


class StatisticalFile(Source):
    """Read as one chunk."""

    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._read, self._format_name, self._calendar = _FORMATS[file.suffix]
        if file.suffix == ".xpt":
            _check_transport_file(file)
        self._metadata = self._read_file(metadataonly=True)[1]
        self._labels: dict[str, Mapping[Any, str]] = self._metadata.variable_value_labels
        super().__init__(list(map(str, self._metadata.column_names)), DecimalSeparator(file.options.decimal))
        if not self.names:
            raise ValueError(f"{file.path} has no columns")
        if file.suffix in (".sas7bdat", ".xpt") and (catalog := _find_catalog(file.path)):
            with translate_errors(catalog, "a SAS catalog"):
                formats = pyreadstat.read_sas7bcat(catalog, output_format="dict")[1].value_labels
            used_formats = self._metadata.variable_to_label.items()
            self._labels = {name: formats[key] for name, key in used_formats if key in formats}
            self.notes.append(f"Read the value labels from {catalog}.")

    def _read_file(self, **options: Any) -> Any:
        file = self._file
        if not file.options.encoding.startswith("utf-8-sig") and file.suffix != ".por":
            options["encoding"] = file.options.encoding
        file.stream.seek(0)
        with translate_errors(file.path, self._format_name), translate_decoding_errors(file.options.encoding):
            return self._read(file.stream, output_format="dict", disable_datetime_conversion=True, **options)

    def read_tables(self, names: Sequence[str], string_columns: Collection[str]) -> Iterator[Table]:
        values = self._read_with_pandas([name for name in names if not self._is_text(name)])
        if remaining_names := [name for name in names if name not in values]:
            values |= self._read_file(usecols=remaining_names)[0]
        columns = {name: self._convert_values(name, values[name], name in string_columns) for name in names}
        if len(table := Table.from_typed_columns(columns, self.decimal)):
            yield table

    def _is_text(self, name: str) -> bool:
        return bool(self._metadata.readstat_variable_types[name] == "string")

    def _read_with_pandas(self, names: Sequence[str]) -> dict[str, Any]:
        """Read numeric columns, if pandas is imported and suits the file. pyreadstat creates an object per value."""
        file, pandas = self._file, sys.modules.get("pandas")
        is_suitable = file.suffix == ".dta" or (file.suffix == ".xpt" and self._can_pandas_count_rows())
        if not (pandas and names and is_suitable and file.stream.seek(0, os.SEEK_END) >= _PANDAS_MIN_BYTES):
            return {}
        file.stream.seek(0)
        # Its warnings concern the encoding of text, which is not used.
        with translate_errors(file.path, self._format_name), warnings.catch_warnings(action="ignore"):
            if file.suffix == ".dta":
                frame = pandas.read_stata(file.stream, columns=names, convert_dates=False, convert_categoricals=False)
                return {name: frame[name].to_numpy(np.float64) for name in names}
            frame = pandas.read_sas(file.stream, format="xport", encoding=None)
            columns = {name: frame[name].to_numpy() for name in names}
        return {name: np.where(values == _PANDAS_XPORT_ZERO, 0, values) for name, values in columns.items()}

    def _can_pandas_count_rows(self) -> bool:
        """It reads only version 5, and can confuse a short row with the padding of the last card."""
        self._file.stream.seek(0)
        widths = self._metadata.variable_storage_width.values()
        has_only_doubles = set(widths) == {8} and not any(map(self._is_text, self.names))
        is_version_5 = self._file.stream.read(_XPORT_CARD_BYTES).startswith(_XPORT_VERSION_5_HEADER)
        return is_version_5 and (has_only_doubles or sum(widths) > _XPORT_CARD_BYTES)

    def _convert_temporal_values(self, name: str, numbers: Floats) -> Column | None:
        """Return dates as text and durations in days, or None if the column's format is neither."""
        epoch, date_units, duration_pattern = self._calendar
        display_format = (self._metadata.original_variable_types[name] or "").rstrip("0123456789.")
        if duration_pattern and re.fullmatch(duration_pattern, display_format, re.IGNORECASE):
            self.add_duration_note(name)
            return numbers / SECONDS_PER_DAY
        for pattern, unit in date_units.items():
            if re.fullmatch(pattern, display_format, re.IGNORECASE):
                unique_values, codes = np.unique(numbers, return_inverse=True)
                with np.errstate(invalid="ignore", over="ignore"):
                    dates = np.datetime64(epoch) + np.round(unique_values * unit).astype("m8[ms]")
                texts = np.where(np.isnat(dates), "", np.datetime_as_string(dates, "auto"))
                return DictionaryColumn(codes, texts.tolist(), self.decimal)
        return None

    def _convert_values(self, name: str, values: Any, as_string: bool) -> Column:
        is_text = self._is_text(name)
        labels, missing_keys = self._labels.get(name), get_missing_keys(self.na_values or ())
        if is_text:
            column = DictionaryColumn.from_values(["" if value is None else value for value in values], self.decimal)
            if not labels:
                return replace(column, is_categorical=True)
            codes, entries = column.codes, list(column.dictionary)
        else:
            numbers = values if isinstance(values, np.ndarray) else np.fromiter(values, np.float64, len(values))
            if (temporal := self._convert_temporal_values(name, numbers)) is not None:
                return temporal
            if not labels:
                return numbers
            unique_values, codes = np.unique(numbers, return_inverse=True)
            entries = unique_values.tolist()
        used = [
            entry
            for entry in entries
            if entry == entry and missing_keys.isdisjoint(map(get_value_key, (entry, labels.get(entry, entry))))
        ]
        if as_string or is_text or (not self.is_scoring and all(entry in labels for entry in used)):
            level_of = _name_levels(used, labels)
            order = [level_of[entry] for entry in sorted(used)]
            declared = DeclaredLevels(order, self._metadata.variable_measure.get(name) == "ordinal")
            return DictionaryColumn(codes, [level_of.get(entry, "") for entry in entries], self.decimal, True, declared)
        if self.na_values is None:
            _check_no_survey_code(name, used, labels)
        return np.where(np.isin(entries, used), entries, np.nan)[codes]


def _check_transport_file(file: InputFile) -> None:
    """The format has no row count, so the libraries would read a truncated row, or a second data set, as rows."""
    content = file.stream.read()
    if len(content) % _XPORT_CARD_BYTES:
        raise ValueError(f"{file.path} is truncated, or is not a SAS transport file")
    if (member_count := content.count(_XPORT_MEMBER_HEADER)) > 1:
        raise ValueError(f"{file.path} contains {member_count} data sets; export only one")


def _name_levels(entries: Sequence[Value], labels: Mapping[Any, str]) -> dict[Value, str]:
    """Name each value by its label. Values that share a label remain distinct."""
    names = {entry: labels.get(entry, "").strip() or format_value(entry) for entry in entries}
    counts = Counter(names.values())
    return {entry: name if counts[name] == 1 else f"{name} ({format_value(entry)})" for entry, name in names.items()}


def _check_no_survey_code(name: str, numbers: Sequence[Any], labels: Mapping[Any, str]) -> None:
    """A partly labeled column is numeric, but a labeled code far from its other values is not a quantity."""
    unlabeled = [number for number in numbers if number not in labels]
    minimum, maximum = min(unlabeled, default=0), max(unlabeled, default=np.inf)
    for number in filter(labels.__contains__, numbers):
        is_outside = number > maximum + 1 or number < 0 <= minimum
        if is_outside and _SURVEY_CODE.fullmatch(code := format_value(number)):
            raise ValueError(
                f"column {name!r} is numeric, but its value {code} is labeled {labels[number]!r}; specify "
                f"{format_option('na_values', [code])} if it is missing, or {format_option('na_values', [])} if not"
            )


def _find_catalog(path: str) -> str | None:
    """SAS stores value labels in a separate file, named as the data set or by its default name."""
    candidates = os.path.splitext(path)[0] + ".sas7bcat", os.path.join(os.path.dirname(path), "formats.sas7bcat")
    return next(filter(os.path.isfile, candidates), None)
