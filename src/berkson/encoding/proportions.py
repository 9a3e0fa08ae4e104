"""Reading a target of events out of trials, or of proportions, as soft labels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import MISSING_CODE
from berkson.errors import format_option
from berkson.io.table import Table


def read_labels(encoder: Encoder, table: Table) -> NDArray[Any]:
    """Return each row's class index or, for soft labels, its proportion of events. A negative code means neither."""
    if not encoder.has_soft_labels:
        return encoder.target.encode_column(table)
    trials = encoder.weights if encoder.weight_type == "trials" else None
    return np.nan_to_num(read_proportions(table, encoder.target.name, trials), nan=MISSING_CODE)


def read_proportions(table: Table, target: str, trials: str | None) -> Floats:
    """Return NaN for a row with a missing value or no trials."""
    values = table.get_numbers(target)
    if trials is None:
        _check_rows(table, target, (values < 0) | (values > 1), "a proportion must be from 0 to 1")
        return values
    if trials not in table.columns:
        raise ValueError(f"the target {target!r} counts events out of {trials!r}, which these rows do not have")
    totals = table.get_numbers(trials)
    _check_rows(table, trials, _is_not_count(totals), "the number of trials must be an integer, 0 or more")
    hint = f"for proportions, replace {format_option('trials')} by {format_option('robust', True)}"
    _check_rows(table, target, _is_not_count(values), f"the number of events must be an integer, 0 or more; {hint}")
    _check_rows(table, target, values > totals, f"the number of events exceeds the trials in {trials!r}")
    return values / np.where(totals > 0, totals, np.nan)


def _is_not_count(values: Floats) -> NDArray[np.bool_]:
    return (values < 0) | (np.floor(values) < values)


def _check_rows(table: Table, name: str, is_invalid: NDArray[np.bool_], problem: str) -> None:
    if is_invalid.any():
        raise table.make_error(int(is_invalid.argmax()), name, problem)


@dataclass
class ProportionTest:
    """Whether every value of the column `name` is a number from 0 to 1, and some are neither 0 nor 1."""

    name: str
    is_in_range: bool = True
    has_fractions: bool = False

    def add_table(self, table: Table) -> None:
        column = table.get_dictionary_column(self.name)
        numbers = column.numbers[~column.is_missing & (column.counts > 0)]
        self.is_in_range &= column.declared is None and bool(((numbers >= 0) & (numbers <= 1)).all())
        self.has_fractions |= bool(((numbers > 0) & (numbers < 1)).any())

    def merge_from(self, other: Self) -> None:
        self.is_in_range &= other.is_in_range
        self.has_fractions |= other.has_fractions
