"""Interpreting a single value: as missing, a number, a date or a level."""

import datetime
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from berkson.errors import format_option

Value = str | float | bool  # text from a file, or a value from a data frame
VALUE_TYPES = frozenset({str, float, int, bool})

MISSING = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "?"})  # after normalization, which maps "." to ""
# The common raw forms, which the bulk parsers match without normalization.
MISSING_VARIANTS = frozenset({".", "NaN", "Null", *MISSING, *map(str.upper, MISSING)})

SECONDS_PER_DAY = 86_400  # a duration is a number of days

INVISIBLE_CHARACTERS = " \0\u200b\ufeff"  # padding that str.strip does not remove
_NUMBER_WITHOUT_SEPARATORS = re.compile(r"[+-]?(\d+(e[+-]?\d+)?|inf|infinity|nan)", re.ASCII)
_GROUPING = {".": ", '\u2019", ",": ". '\u2019"}  # thousands separators, by decimal separator
_NUMBER_PATTERNS = {
    point: re.compile(
        rf"[+-]?(?=[{point}]?\d)(\d*|[1-9]\d?\d?([{grouping}])\d{{3}}(\2\d{{3}})*{lakhs})([{point}]\d*)?(e[+-]?\d+)?",
        re.ASCII,
    )
    for (point, grouping), lakhs in zip(_GROUPING.items(), [r"|[1-9]\d?(,\d\d)+,\d{3}", ""], strict=True)
}
_TO_FLOAT_LITERAL = {separator: str.maketrans(separator, ".", grouping) for separator, grouping in _GROUPING.items()}
_NUMBER_STARTS = frozenset("0123456789+-.,")
# A fast test that accepts every number and boolean, and rejects most other text.
NUMBER_PREFILTER = re.compile(r"[-+.,\d][-+.,\d '\u2019e]*+|[+-]?(inf|infinity|nan)|true|false")

# Intended as a number, but possibly not parsable: $1,200, 12%, (40), 40-, or 2,5 among decimal points.
NUMBER_LIKE = re.compile(r"[-+(]?[$€£¥₹]? ?-?(\d+([.,]\d{3})*([.,]\d+)?|[.,]\d+)(e[+-]?\d+)? ?[$€£¥₹%]?[-)]?")

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    r"([a-z]{3,9},? )?"  # the day of the week
    r"(\d{4}([-/.])\d\d?\3\d\d?|\d\d?([-/.])\d\d?\4(\d{4}|\d\d)|\d{4}年\d\d?月\d\d?日"
    rf"|\d\d?(st|nd|rd|th|\.)?[-/ ]?{_MONTH}[-/, ]*(\d{{4}}|\d\d)"
    rf"|{_MONTH}[-/ ]\d\d?(st|nd|rd|th)?[-/, ]+(\d{{4}}|\d\d)|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?)"
    r"([t,: ]+\d\d?:\d\d.*)?"
)


def convert_to_value(value: object) -> Value:
    """Convert any Python, NumPy or pandas scalar to a string, a number or a boolean. A null becomes ""."""
    if type(value) in VALUE_TYPES:
        return cast(Value, value)
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "D"))
    if isinstance(value, datetime.timedelta):
        return value.total_seconds() / SECONDS_PER_DAY
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, bool | int | float):
        return value
    if value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return ""
    return value.decode() if isinstance(value, bytes) else str(value)


def normalize_text(text: str) -> str:
    """Apply NFKC and case folding, and strip padding and trailing periods."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    return text.strip().strip(INVISIBLE_CHARACTERS).casefold().rstrip(".")


def normalize_texts(values: Sequence[Value]) -> list[str]:
    """Apply `normalize_text` to each value, several times as fast if all are ASCII."""
    stripped = list(map(str.strip, map(str, values)))
    joined = "\0".join(stripped) + "\0"
    if not joined.isascii() or joined.count("\0") > len(values):
        return list(map(normalize_text, stripped))
    texts = joined.lower().split("\0")[:-1]
    return [text.rstrip(".") for text in texts] if ".\0" in joined else texts


def format_value(value: Value) -> str:
    """Format a value, writing an integer-valued float without a fraction."""
    # Up to 2**53, an integer-valued double is exactly the integer that was written.
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    return str(value)


def get_exact_text(value: Value) -> str:
    """Return a value as written, without padding. A null is ""."""
    return format_value(value).strip() if value == value else ""


def _parse_number(text: str, separator: str) -> float | None:
    """Parse normalized text with the given decimal separator. Return None if it is not a number."""
    if _NUMBER_WITHOUT_SEPARATORS.fullmatch(text):
        return float(text)
    if _NUMBER_PATTERNS[separator].fullmatch(text):
        return float(text.translate(_TO_FLOAT_LITERAL[separator]))
    return None


def is_number(text: str) -> bool:
    """Whether normalized text is a number with either decimal separator."""
    return text[:1] in _NUMBER_STARTS and bool(
        _NUMBER_PATTERNS["."].fullmatch(text)
        or _NUMBER_PATTERNS[","].fullmatch(text)
        or _NUMBER_WITHOUT_SEPARATORS.fullmatch(text)
    )


@dataclass
class DecimalSeparator:
    """A source's decimal separator. Its chunks share one instance, since any value may be the first to reveal it."""

    detected_separator: str | None = None
    delimiter: str = ""  # between fields, if the source is delimited text

    def detect_separator(self, values: Iterable[Value]) -> None:
        """Set `detected_separator` if some of the values are numbers with only one of the two separators."""
        if self.detected_separator:
            return
        votes = {".": 0, ",": 0}
        for value in values:
            if isinstance(value, str) and ("." in value or "," in value) and value.lstrip()[0] in _NUMBER_STARTS:
                text = normalize_text(value)
                matching = [separator for separator in votes if _NUMBER_PATTERNS[separator].fullmatch(text)]
                if len(matching) == 1:
                    votes[matching[0]] += 1
                    if votes[matching[0]] == 100:  # enough to outnumber isolated errors
                        break
        # In a comma-delimited file that has any decimal point, a quoted "1,2" is more likely a list than a number.
        if votes["."] and (votes["."] >= votes[","] or self.delimiter == ","):
            self.detected_separator = "."
        elif votes[","]:
            self.detected_separator = ","

    def parse_number(self, text: str) -> float | None:
        """Parse normalized text. Return None if it is non-numeric or ambiguous."""
        if text[:1] not in _NUMBER_STARTS and not text.startswith("inf"):
            return None
        if self.detected_separator:
            return _parse_number(text, self.detected_separator)
        point, comma = _parse_number(text, "."), _parse_number(text, ",")
        if point is None or comma is None or point == comma:
            return comma if point is None else point
        # 1.234 is ambiguous only with semicolon delimiters, which indicate a locale that groups digits with points.
        return point if "." in text and self.delimiter != ";" else None

    def explain_non_number(self, value: Value) -> str:
        text = normalize_text(str(value))
        if is_number(text) and self.detected_separator:
            return f"{value!r} does not match the other numbers' decimal separator, {self.detected_separator!r}"
        if is_number(text):
            choices = " or ".join(format_option("decimal", separator) for separator in ".,")
            return f"{value!r} is ambiguous, as no other value determines the decimal separator; specify {choices}"
        if NUMBER_LIKE.fullmatch(text):
            return f"{value!r} is not a plain number; save it without currency, percent or accounting signs"
        return f"{str(value)[:60]!r} is not a number"


_DECIMAL_POINT = DecimalSeparator(".")


def make_level_key(text: str, number: float = math.nan) -> str:
    """Return a level's key: its value if it is a number, so that 1, 1.0 and +1 match, or else its normalized text.

    `number` is the value of `text` with its source's decimal separator, or NaN.
    """
    value = _DECIMAL_POINT.parse_number(text) if math.isnan(number) else number
    if value is None or not math.isfinite(value):
        return text
    if abs(value) >= 2**53 and text.lstrip("+-").isdigit():
        return "-" * (value < 0) + text.lstrip("+-0")  # preserves digits that a double would round
    return format_value(value)


def get_value_key(value: object) -> str:
    """Return the level key of a value that has no source, such as a saved level. A missing value's is in MISSING."""
    return make_level_key(normalize_text(str(value)))


def get_missing_keys(na_values: Iterable[str] | None) -> frozenset[str]:
    """Return the level keys that denote a missing value. `na_values` replaces the default codes."""
    return MISSING if na_values is None else frozenset({"", *map(get_value_key, na_values)})


def get_missing_numbers(na_values: Iterable[str] | None) -> list[float]:
    """Return the codes in `na_values` that are numbers, such as -999."""
    numbers = (_DECIMAL_POINT.parse_number(normalize_text(code)) for code in na_values or ())
    return [number for number in numbers if number is not None and math.isfinite(number)]
