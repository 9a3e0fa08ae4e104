"""Opening a path, a data frame or a dict of columns as a `Source`."""

import io
import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from berkson.errors import format_missing_extra, format_option
from berkson.io.compression import COMPRESSION_SUFFIXES, get_suffix, open_compressed
from berkson.io.frames import Frame, is_arrow
from berkson.io.input_file import InputFile
from berkson.io.options import ReadOptions
from berkson.io.progress import show_read_progress
from berkson.io.table import Source
from berkson.io.text_file import open_text_file


class _Adapter(NamedTuple):
    """The `Source` subclass for a format, which is imported on first use."""

    module: str
    class_name: str
    dependency: str  # the name that is imported
    package: str  # the name that is installed
    extra: str

    def import_class(self, path: str) -> Callable[..., Source]:
        if not find_spec(self.dependency):
            raise ValueError(format_missing_extra(f"reading {path}", self.extra, self.package))
        source_class: type[Source] = getattr(import_module(f"berkson.io.{self.module}"), self.class_name)
        return source_class


_PARQUET = _Adapter("parquet", "ParquetFile", "pyarrow", "pyarrow", "arrow")
_WORKBOOK = _Adapter("excel", "Workbook", "python_calamine", "python-calamine", "excel")
_SUFFIXES = {
    _PARQUET: ".parquet .pq",
    _PARQUET._replace(class_name="FeatherFile"): ".feather .arrow .ipc",
    _WORKBOOK: ".xlsx .xlsm .xlsb .xls .ods",
    _Adapter("statistical", "StatisticalFile", "pyreadstat", "pyreadstat", "readstat"): (
        ".dta .sav .zsav .por .sas7bdat .xpt"
    ),
    _Adapter("arff", "ArffFile", "arff", "liac-arff", "arff"): ".arff",
}
# Any other suffix is read as text.
_ADAPTERS = {suffix: adapter for adapter, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_UNSUPPORTED_SUFFIXES = {".json", ".jsonl", ".rds", ".rda", ".rdata", ".tar", ".tgz", ".7z", ".zst"}


def list_sources(source: Any) -> list[Any]:
    """Treat a list of paths as multiple sources, and anything else as one."""
    is_path_list = isinstance(source, list | tuple) and all(isinstance(path, str | os.PathLike) for path in source)
    return list(source) if is_path_list and source else [source]


@contextmanager
def open_source(
    source: Any, options: ReadOptions, expected_names: Collection[str] = (), keep_empty_rows: bool = False
) -> Iterator[Source]:
    """Open a path ("-" is standard input), a data frame or a dict of columns.

    In delimited text or a worksheet, a record that contains all of `expected_names` is the header, and with
    `keep_empty_rows` a record of only delimiters is a row of missing values.
    """
    with ExitStack() as stack:
        reader: Source
        if isinstance(source, str | os.PathLike):
            reader = _open_path(stack, os.fspath(source), options, expected_names, keep_empty_rows)
        elif is_arrow(source) and hasattr(source, "num_rows"):
            from berkson.io.arrow import ArrowTable

            reader = ArrowTable(source, options.decimal, expected_names)
        else:
            reader = Frame(source, options.decimal)
        reader.na_values = options.missing_codes
        yield reader


def _open_path(
    stack: ExitStack, path: str, options: ReadOptions, expected_names: Collection[str], keep_empty_rows: bool
) -> Source:
    if os.path.isdir(path):
        return _PARQUET._replace(class_name="ParquetDirectory").import_class(path)(path, options, expected_names)
    file: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))  # noqa: SIM115
    suffix = get_suffix(path)
    if options.progress and suffix not in _ADAPTERS and suffix != ".zip":  # the others seek
        file = stack.enter_context(show_read_progress(file))
    if suffix in COMPRESSION_SUFFIXES:
        file, suffix = stack.enter_context(open_compressed(file, path))
        if suffix in _ADAPTERS:
            file = io.BytesIO(file.read())
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise ValueError(f"{path}: the {suffix} format is not supported; save the table as CSV or Parquet")
    adapter = _ADAPTERS.get(suffix)
    if options.sheet is not None and adapter != _WORKBOOK:
        raise ValueError(f"{format_option('sheet')} applies only to a workbook, and {path} is not one")
    if adapter is None:
        return stack.enter_context(open_text_file(file, options, expected_names, keep_empty_rows))
    return adapter.import_class(path)(InputFile(path, suffix, file, options, expected_names, keep_empty_rows))
