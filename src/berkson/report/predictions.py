"""Predictions as CSV."""

import re
from collections.abc import Iterable, Sequence

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # the last four are full-width
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?")
# Semicolons and tabs are quoted too, because some spreadsheets split at them.
_NEEDS_QUOTES = re.compile(r'[",;\t\n\r]')
_SPECIAL_CHARACTER = re.compile(r'[",;\t\n\r=+\-@\uff1d\uff0b\uff0d\uff20]')


def format_csv_fields(texts: Sequence[str]) -> Sequence[str]:
    """Quote `texts` as CSV fields, escaping any that a spreadsheet would run as a formula. Numbers are unchanged."""
    return list(map(_escape_field, texts)) if _SPECIAL_CHARACTER.search("".join(texts)) else texts


def _escape_field(text: str) -> str:
    if text.lstrip().startswith(_FORMULA_PREFIXES) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def format_csv_rows(columns: Iterable[Iterable[str]]) -> str:
    """Join columns of formatted fields into CSV lines."""
    return "\n".join(map(",".join, zip(*columns, strict=True))) + "\n"
