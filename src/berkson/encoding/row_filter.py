"""Selects the rows that can be fitted, both for the encoder and for the design matrix."""

from dataclasses import dataclass

import numpy as np

from berkson.data.matrices import Floats, Mask
from berkson.errors import format_option
from berkson.io.table import Table


def read_weights(table: Table, name: str) -> Floats:
    weights = table.get_numbers(name)
    if (is_negative := weights < 0).any():
        raise table.make_error(int(is_negative.argmax()), name, "a weight cannot be negative")
    return weights


@dataclass(frozen=True)
class RowFilter:
    """A row is usable if it has a value in each of `required_columns`, and a positive weight."""

    required_columns: list[str]
    weights: str | None
    raise_on_missing: bool = False

    def select_rows(self, table: Table) -> tuple[Mask, Floats | None]:
        """Return the mask of usable rows, and the weights of all rows."""
        rows = self.find_complete_rows(table)
        weights = read_weights(table, self.weights) if self.weights else None
        return rows if weights is None else rows & (weights > 0), weights

    def find_complete_rows(self, table: Table) -> Mask:
        masks = {name: mask for name in self.required_columns if (mask := table.get_missing_mask(name)) is not None}
        if self.raise_on_missing and masks:
            row, name = min((int(mask.argmax()), name) for name, mask in masks.items())
            options = f"{format_option('missing', 'drop')} or {format_option('missing', 'impute')}"
            raise table.make_error(row, name, f"the value is missing; {options} would allow that")
        rows = np.ones(len(table), np.bool_)
        for mask in masks.values():
            rows &= ~mask
        return rows
