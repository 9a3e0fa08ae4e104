"""Rejecting a numeric target whose values are measurements, proportions or event counts, not class labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from berkson.encoding.accumulators import Chunks, run_accumulators
from berkson.errors import format_option
from berkson.io.table import Table
from berkson.io.values import format_value
from berkson.report.text import format_list

_TRIALS_NAME = re.compile(r"(?i:(n|num|number)?[\W_]?(trials?|totals?|tested|exposed|attempts|at[\W_]?risk)|n|size)")
_MAX_NUMBERED_CLASSES = 20
_MIN_ROWS_PER_CLASS = 3  # on average: with fewer, each row has its own value, as in a table of groups
_MIN_TAIL_CLASSES = 6  # fewer values cannot show the long tail of a count


@dataclass
class _UpperBoundTest:
    """Whether the column `name` is at least the target in every row, as a number of trials is."""

    name: str
    target: str
    is_bound: bool = True

    def add_table(self, table: Table) -> None:
        trials = table.get_numbers(self.name)
        self.is_bound &= not ((table.get_numbers(self.target) > trials) | (trials % 1 > 0)).any()

    def merge_from(self, other: Self) -> None:
        self.is_bound &= other.is_bound


def check_numeric_classes(chunks: Chunks, name: str, row_counts: Mapping[float, int], numeric: Sequence[str]) -> None:
    """`row_counts` has each value of the target `name`, and `numeric` names the other numeric columns."""
    values = sorted(row_counts)
    if len(values) < 3:
        return
    examples = format_list(list(map(format_value, values)), 3)
    override = f"to fit them as classes, specify {format_option('categorical', name)}"
    has_fractions = not all(value.is_integer() for value in values)
    singleton_count = sum(count == 1 for count in row_counts.values())
    *others, maximum = values
    other_count, other_sum = sum(row_counts.values()) - 1, sum(value * row_counts[value] for value in others)
    if row_counts[maximum] == 1 and maximum >= other_sum > 0 and other_count > _MAX_NUMBERED_CLASSES:
        raise ValueError(
            f"the target {name!r} is {format_value(maximum)} in one row, which appears to be a row of totals or a "
            f"missing code; remove the row, or list the code in {format_option('na_values')}; or, {override}"
        )
    if has_fractions and values[0] >= 0 and values[-1] <= 1:
        raise ValueError(
            f"the target {name!r} contains proportions ({examples}), not classes; give the number of events as the "
            f"target, with {format_option('trials', 'COLUMN')}; or fit the proportions, with "
            f"{format_option('robust', True)}; or, {override}"
        )
    if not has_fractions and values[0] >= 0:
        tests = [_UpperBoundTest(other, name) for other in numeric if _TRIALS_NAME.fullmatch(other)]
        bounds = [test.name for test in run_accumulators(chunks, tests) if test.is_bound]
        is_uneven = len({upper - lower for lower, upper in pairwise(values)}) > 1
        is_id = singleton_count == len(values) > _MAX_NUMBERED_CLASSES
        is_grouped = sum(row_counts.values()) < _MIN_ROWS_PER_CLASS * len(values) and not is_id
        has_outlier = row_counts[values[-1]] == 1 and values[-1] - values[-2] > 1
        has_tail = len(values) >= _MIN_TAIL_CLASSES and has_outlier and not is_id
        if (is_uneven and (is_grouped or has_tail)) or (bounds and len(values) > 3 and (is_uneven or values[0] == 0)):
            raise ValueError(
                f"the target {name!r} appears to contain event counts ({examples}), not classes; specify the number "
                f"of trials with {format_option('trials', bounds[0] if bounds else 'COLUMN')}, or another "
                f"{format_option('target', 'COLUMN')}; or, {override}"
            )
    # Each criterion alone has false positives: half-star ratings, numbered classes, a very small table.
    if sum([has_fractions, len(values) > _MAX_NUMBERED_CLASSES, 2 * singleton_count > len(values)]) > 1:
        raise ValueError(
            f"the target {name!r} contains continuous values ({examples}), not classes; "
            f"specify {format_option('target', 'COLUMN')}; or, {override}"
        )
