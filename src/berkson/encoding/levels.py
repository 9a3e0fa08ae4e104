"""Collecting the levels of a categorical feature, and the classes of the target."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from typing import Self

import numpy as np

from berkson.data.matrices import Mask
from berkson.encoding.terms import CategoricalFeature
from berkson.errors import format_option
from berkson.io.limits import MAX_CLASSES, MAX_LEVELS
from berkson.io.table import DeclaredLevels, Table
from berkson.io.values import INVISIBLE_CHARACTERS, Value, convert_to_value, get_exact_text, get_value_key
from berkson.report.text import format_list

MISSING_LEVEL = "missing"

_PLAIN_INTEGER = re.compile(r"[+-]?(0|[1-9]\d*)([.,]0*)?")
_WORD = re.compile(r"[^\W\d_]{3}|^(no|ok)$")  # in shorter texts, case often has a meaning: mW and MW, Co and CO
_REPEATED_LETTERS = re.compile(r"(?:(\w)\1++\W?)++")  # genotypes and credit ratings: AaBb, Aaa
_INITIALS = ({"n", "y"}, {"f", "t"}, {"f", "m"})  # as a column's only levels, these abbreviate words


class LevelAccumulator:
    """The levels of one column, with the row count of each raw value that maps to a level."""

    def __init__(
        self, name: str, is_target: bool = False, match_case: bool = False, na_values: tuple[str, ...] | None = None
    ) -> None:
        self.name, self._is_target, self._match_case = name, is_target, match_case
        self.declared: DeclaredLevels | None = None
        self._na_values = na_values
        self._missing_codes: set[str] = set()  # the default codes that occur, in usable rows or not
        self._variants: dict[str, dict[Value, int]] = defaultdict(dict)  # by level key
        self._numbers: dict[str, float] = {}
        self._has_missing = False
        self._has_leading_zeros = False  # which are part of a feature's level names

    def add_table(self, table: Table, rows: Mask | None = None) -> None:
        column = table.get_dictionary_column(self.name)
        counts = column.counts if rows is None else np.bincount(column.codes[rows], minlength=len(column.dictionary))
        self._has_missing |= bool(counts[column.is_missing].any())
        self._add_declaration(column.declared)
        if column.na_values is None and table.get_missing_mask(self.name) is not None:
            codes = np.flatnonzero(column.is_missing & (column.counts > 0)).tolist()
            self._missing_codes |= {get_exact_text(column.dictionary[code]) for code in codes} - {""}
        self._has_leading_zeros |= not self._is_target and table.has_leading_zeros(self.name)
        used = np.flatnonzero((counts > 0) & ~column.is_missing)
        numbers = column.numbers[used].tolist()
        for code, count, number in zip(used.tolist(), counts[used].tolist(), numbers, strict=True):
            key, value = column.keys[code], column.dictionary[code]
            # Only some parsers preserve leading spaces.
            self._add_variant(key, value.lstrip(" ") if isinstance(value, str) else value, count)
            if math.isfinite(number) and not isinstance(value, bool):
                self._numbers[key] = number

    def merge_from(self, other: Self) -> None:
        for key, variants in other._variants.items():
            for value, count in variants.items():
                self._add_variant(key, value, count)
        self._numbers |= other._numbers
        self._has_missing |= other._has_missing
        self._has_leading_zeros |= other._has_leading_zeros
        self._missing_codes |= other._missing_codes
        self._add_declaration(other.declared)

    def _add_declaration(self, declared: DeclaredLevels | None) -> None:
        if declared and self.declared and declared != self.declared:
            declared = declared._replace(order=list(dict.fromkeys([*self.declared.order, *declared.order])))
        self.declared = declared or self.declared

    def _add_variant(self, key: str, value: Value, count: int) -> None:
        variants = self._variants[key]
        variants[value] = variants.get(value, 0) + count
        if self._is_target and len(self._variants) > MAX_CLASSES:
            advice = f"if it is not the target, specify {format_option('target', 'COLUMN')}"
            raise ValueError(f"column {self.name!r} has more than {MAX_CLASSES:,} classes, the limit; {advice}")
        if len(self._variants) > MAX_LEVELS:
            advice = f"group them, or exclude the column with {format_option('ignore', self.name)}"
            raise ValueError(f"column {self.name!r} has more than {MAX_LEVELS:,} levels, the limit; {advice}")

    def _is_one_level(self, key: str) -> bool:
        """Whether the values that have this key can only be spellings of the same level."""
        if len(self._variants[key]) == 1 or len(texts := set(map(get_exact_text, self._variants[key]))) == 1:
            return True
        if self.declared:
            return False
        texts = {unicodedata.normalize("NFKC", text).strip(INVISIBLE_CHARACTERS).rstrip(".") for text in texts}
        if key in self._numbers or len(texts) == 1:
            return len(texts) == 1 or all(map(_PLAIN_INTEGER.fullmatch, texts))
        if self._match_case or (self._is_target and len(self._variants) == 1):
            return False
        return _is_word(key, texts) or self._variants.keys() in _INITIALS

    def _sort_levels(self) -> list[Value]:
        """Sort in the declared order; or else by value if all levels are numbers, and otherwise by key."""
        is_numeric = len(self._numbers) == len(self._variants)
        keys = sorted(self._variants, key=(lambda key: (self._numbers[key], key)) if is_numeric else None)
        split_keys = {key for key in keys if not self._is_one_level(key)}
        values = (value for key in keys for value in self._variants[key])
        is_text = self._has_leading_zeros or (self.declared and any(isinstance(value, str) for value in values))
        levels: list[tuple[Value, Value]] = []  # each with one of its raw values
        for key in keys:
            value = next(iter(self._variants[key]))
            if key in split_keys:
                levels += ((text, text) for text in sorted(set(map(get_exact_text, self._variants[key]))))
            elif is_numeric and not split_keys and not is_text:
                levels.append((int(key) if key.lstrip("-").isdigit() else self._numbers[key], value))
            else:
                levels.append((self._choose_variant(key), value))
        if self.declared and self.declared.order:
            ranks = {get_exact_text(value): rank for rank, value in enumerate(self.declared.order)}
            levels.sort(key=lambda level: ranks.get(get_exact_text(level[1]), len(ranks)))
        return [level for level, _ in levels]

    def _choose_variant(self, key: str) -> Value:
        variants = self._variants[key]
        mode = min(variants, key=lambda value: (-variants[value], str(value)))
        if isinstance(mode, bool):
            return mode
        # A saved level is parsed with a decimal point, regardless of its source's decimal separator.
        return key if key in self._numbers and get_value_key(mode) != key else get_exact_text(mode)

    def make_notes(self) -> list[str]:
        merged, distinct, notes = [], [], []
        for key, variants in sorted(item for item in self._variants.items() if len(item[1]) > 1):
            if not self._is_one_level(key):
                distinct.append(" and ".join(sorted({repr(get_exact_text(value)) for value in variants})))
            elif all(isinstance(value, str) for value in variants):
                merged.append(" = ".join(sorted(map(repr, variants))))
        if merged:
            advice = "" if self._match_case else f"; {format_option('categorical', self.name)} distinguishes case"
            notes.append(f"Merged equivalent values in {self.name}: {format_list(merged, 5)}{advice}.")
        if distinct and not self.declared:
            notes.append(f"Kept similar values in {self.name} as distinct levels: {format_list(distinct, 5)}.")
        if self._missing_codes:
            codes = format_list(sorted(map(repr, self._missing_codes)))
            notes.append(f"Read {codes} in {self.name} as missing; {format_option('na_values')} sets the codes.")
        return notes

    def build_feature(self, reference: object) -> CategoricalFeature:
        """Return the feature, with the reference level first."""
        levels = self._sort_levels()
        if self._has_missing and self._make_feature(levels).find_code(MISSING_LEVEL) < 0:
            levels.append(MISSING_LEVEL)
        if reference is not None:
            levels.insert(0, levels.pop(self._find_level(reference, levels)))
        return self._make_feature(levels, MISSING_LEVEL if self._has_missing else None)

    def build_target(
        self, positive: object, row_notes: Collection[str] = (), base: object = None
    ) -> CategoricalFeature:
        """Return the target, with `base` first and the event last. `row_notes` explain which rows are not usable."""
        classes = self._sort_levels()
        if len(classes) < 2:
            problem = f"the target {self.name!r} has only one class, {classes[0]!r}, in the usable rows"
            raise ValueError(". ".join([problem, " ".join(row_notes)]) if row_notes else problem)
        if base is not None:
            classes.insert(0, classes.pop(self._find_level(base, classes, "reference")))
        if positive is not None:
            index = self._find_level(positive, classes, "positive")
            if index == 0 and base is not None:
                raise ValueError(f"{format_option('positive')} and {format_option('reference')} name the same class")
            classes.append(classes.pop(index))
        return self._make_feature(classes)

    def count_numbers(self) -> dict[float, int]:
        """Return the row count of each level, or nothing unless all are numbers of an undeclared type."""
        if self.declared or len(self._numbers) < len(self._variants):
            return {}
        return {number: sum(self._variants[key].values()) for key, number in self._numbers.items()}

    def _make_feature(self, levels: list[Value], fill_value: str | None = None) -> CategoricalFeature:
        return CategoricalFeature(self.name, levels, fill_value, na_values=self._na_values)

    def _find_level(self, requested: object, levels: list[Value], option: str = "reference") -> int:
        code = self._make_feature(levels).find_code(convert_to_value(requested))
        if code < 0:
            noun = "class" if self._is_target else "level"
            problem = f"{format_option(option, requested)} is not a {noun} of {self.name!r}"
            raise ValueError(f"{problem}, which has {format_list(levels)}")
        return code


def _is_word(key: str, texts: Collection[str]) -> bool:
    """Whether `texts` are one word in different cases. At most one may be in mixed case, as McDonald is."""
    mixed_case_count = sum(text not in (text.lower(), text.upper(), text.title(), text.capitalize()) for text in texts)
    return bool(_WORD.search(key)) and not _REPEATED_LETTERS.fullmatch(key) and mixed_case_count < 2
