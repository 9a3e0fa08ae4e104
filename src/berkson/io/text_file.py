"""Decoding a text file and detecting its format: LIBSVM or delimited."""

import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO

from berkson.errors import format_option
from berkson.io.delimited import DelimitedFile
from berkson.io.libsvm import LibsvmFile, is_libsvm
from berkson.io.lines import LineReader, split_lines
from berkson.io.options import ReadOptions
from berkson.io.sniffer import sniff_format
from berkson.io.table import Source

_HEAD_CHARACTERS = 100_000  # the sample for format detection; up to ten times this if needed to reach _MIN_HEAD_LINES
_MIN_HEAD_LINES = 8  # enough for a preamble, a header and a few rows


@contextmanager
def open_text_file(
    file: IO[bytes], options: ReadOptions, expected_names: Collection[str], keep_empty_rows: bool
) -> Iterator[Source]:
    with translate_decoding_errors(options.encoding):
        stream = io.TextIOWrapper(file, options.encoding)
        try:
            yield _detect_format(LineReader(stream), options, expected_names, keep_empty_rows)
        finally:
            stream.detach()  # the caller owns `file`, which may be standard input


@contextmanager
def translate_decoding_errors(encoding: str) -> Iterator[None]:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise ValueError(f"{format_option('encoding', encoding)} is not a known text encoding") from None
    try:
        yield
    except UnicodeDecodeError:
        raise ValueError(
            f"the input is not {encoding.removesuffix('-sig')} text; "
            f"specify its encoding, such as {format_option('encoding', 'cp1252')} or utf-16"
        ) from None


def _detect_format(
    reader: LineReader, options: ReadOptions, expected_names: Collection[str], keep_empty_rows: bool
) -> Source:
    head = _read_head(reader)
    if padding := _detect_padding(head):
        reader.padding, head = padding, [padding.sub("", line) for line in head]
    csv_format = None if is_libsvm(head) else sniff_format(head, options.header, expected_names)
    reader.unread_text("".join(head[csv_format.data_start if csv_format else 0 :]))
    return DelimitedFile(reader, csv_format, options.decimal, keep_empty_rows) if csv_format else LibsvmFile(reader)


def _detect_padding(lines: list[str]) -> re.Pattern[str] | None:
    """A spreadsheet that loaded each record into one cell pads the lines with its own delimiter when it saves them."""
    lines = list(filter(str.strip, lines[:100]))
    for padding, delimiters in ((";", ",\t|"), (",", ";\t|")):
        if all(line.endswith(padding + "\n") for line in lines):
            records = [record for line in lines if (record := line.rstrip(padding + "\n"))]
            is_delimited = any(2 * sum(other in record for record in records) > len(records) for other in delimiters)
            if is_delimited and not any(padding in record for record in records):
                return re.compile(f"(?<!{padding}){padding}++$", re.MULTILINE)
    return None


def _read_head(reader: LineReader) -> list[str]:
    text = ""
    while reader.line_count < _MIN_HEAD_LINES and len(text) < 10 * _HEAD_CHARACTERS:
        if not (block := reader.read_block(_HEAD_CHARACTERS)[0]):
            break
        text += block
    if 4 * text.count("\0") > len(text):
        advice = f"if it is text, specify its encoding, such as {format_option('encoding', 'utf-16-le')}"
        raise ValueError(f"over a quarter of the input is NUL characters; {advice}")
    return split_lines(text.removeprefix("\ufeff"))
