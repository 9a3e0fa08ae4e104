"""Fitting an `Encoder` in a few sequential passes over the training chunks, which need not fit in memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from berkson.data.matrices import Floats, Mask
from berkson.encoding.accumulators import Chunks, run_accumulators
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import CategoricalInput
from berkson.encoding.levels import LevelAccumulator
from berkson.encoding.medians import compute_medians
from berkson.encoding.proportions import ProportionTest, read_proportions
from berkson.encoding.roles import Roles
from berkson.encoding.row_filter import RowFilter
from berkson.encoding.target_checks import check_numeric_classes
from berkson.encoding.terms import NumericFeature, Term
from berkson.encoding.type_inference import format_exclusion_note, infer_column_types
from berkson.errors import format_option
from berkson.io.libsvm import format_feature_name, parse_feature_indices
from berkson.io.table import Source, Table
from berkson.report.text import format_count, format_list


class EncoderFitResult(NamedTuple):
    encoder: Encoder
    dropped_row_count: int
    notes: list[str]
    is_target_ordered: bool = False  # declared as a ranking, which is then the order of the classes


def read_training_chunks(source: Source, roles: Roles) -> Iterator[Table]:
    """Yield the chunks, and raise as soon as the target or a declared categorical column has too many levels."""
    features = [LevelAccumulator(name) for name in sorted(roles.categorical - {roles.target})]
    target = LevelAccumulator(roles.target, is_target=True)
    for table in source.read_chunks(roles.columns_to_read, roles.string_columns):
        is_soft = roles.weight_type == "trials" or _test_proportions([table], roles).is_in_range
        run_accumulators([table], features if is_soft else [target, *features])
        yield table


def has_soft_labels(chunks: Chunks, roles: Roles) -> bool:
    test = _test_proportions(chunks, roles)
    return roles.weight_type == "trials" or (test.is_in_range and test.has_fractions)


def _test_proportions(chunks: Chunks, roles: Roles) -> ProportionTest:
    if not roles.allows_proportions or roles.target in roles.categorical:
        return ProportionTest(roles.target, is_in_range=False)
    return run_accumulators(chunks, [ProportionTest(roles.target)])[0]


def fit_encoder(chunks: Chunks, roles: Roles, missing: str, positive: object) -> EncoderFitResult:
    is_numeric, notes = infer_column_types(chunks, roles.candidates, roles.categorical, roles.requested_columns)
    # Rejects a non-numeric value in a numeric target, which would otherwise become a class.
    infer_column_types(chunks, [roles.target], roles.categorical, [roles.target])
    imputed = list(is_numeric) if missing == "impute" else []
    required = roles.required_columns + ([] if imputed else list(is_numeric))
    row_filter = RowFilter(required, roles.weights, missing == "error")
    categorical = [name for name in is_numeric if not is_numeric[name]]
    is_soft = has_soft_labels(chunks, roles)
    (statistics,) = run_accumulators(chunks, [_RowStatistics(row_filter, roles, categorical, imputed, is_soft)])
    notes += statistics.make_notes()
    if not statistics.usable_count:
        raise ValueError(" ".join(["no row is usable.", *notes]))

    imputed_numeric = [name for name in imputed if is_numeric[name]]
    for name in imputed_numeric:
        if statistics.imputed_counts[name] == statistics.usable_count:
            raise ValueError(f"column {name!r} has no values in the usable rows")
    medians = compute_medians(chunks, imputed_numeric, row_filter)
    features: list[Term] = []
    for name in is_numeric:
        if is_numeric[name]:
            features.append(NumericFeature(name, medians.get(name), roles.na_values))
        elif len((feature := statistics.levels[name].build_feature(roles.references.get(name))).levels) > 1:
            features.append(feature)
        else:
            notes.append(format_exclusion_note(name, f"it is {feature.levels[0]!r} in every usable row"))
    if roles.is_sparse:
        requested = roles.sparse_features
        indices = statistics.sparse_indices if requested is None else parse_feature_indices(requested)
        indices = indices[~np.isin(indices, parse_feature_indices(roles.sparse_ignored))]
        features = [NumericFeature(format_feature_name(index)) for index in indices.tolist()]
    if not features and roles.needs_features:
        raise ValueError(" ".join([f"no column is left to predict {roles.target!r} from.", *roles.notes, *notes]))

    if is_soft:
        target = _build_soft_target(roles, statistics.soft_totals, positive)
    else:
        target = statistics.classes.build_target(positive, statistics.make_notes(), roles.base_class)
    if roles.target not in roles.categorical and not roles.is_target_ordered and not is_soft:
        numeric = [name for name in (*is_numeric, roles.weights) if name is not None and is_numeric.get(name, True)]
        check_numeric_classes(chunks, roles.target, statistics.classes.count_numbers(), numeric)
    for accumulator in (*statistics.levels.values(), statistics.classes):
        notes += accumulator.make_notes()
    encoder = Encoder(
        target,
        features,
        roles.offset,
        roles.weights,
        roles.weight_type,
        roles.is_sparse,
        strata=roles.strata,
        has_soft_labels=is_soft,
    )
    is_ordered = bool(statistics.classes.declared and statistics.classes.declared.is_ordered)
    return EncoderFitResult(encoder, statistics.row_count - statistics.usable_count, notes, is_ordered)


def _build_soft_target(roles: Roles, totals: Floats, positive: object) -> CategoricalInput:
    if positive is not None or roles.base_class is not None:
        options = f"{format_option('positive')} and {format_option('reference')}"
        raise ValueError(f"the target {roles.target!r} measures the events themselves, so {options} do not apply to it")
    if not totals.all():
        raise ValueError(f"the target {roles.target!r} has {'only' if totals[1] else 'no'} events in the usable rows")
    return CategoricalInput(roles.target, [0, 1], na_values=roles.na_values)


class _RowStatistics:
    """The levels and sparse indices that occur in the usable rows, and counts of the other rows by cause."""

    def __init__(
        self, row_filter: RowFilter, roles: Roles, categorical: list[str], imputed: list[str], is_soft: bool
    ) -> None:
        def make_accumulator(name: str) -> LevelAccumulator:
            return LevelAccumulator(name, name == roles.target, name in roles.case_sensitive, roles.na_values)

        self._row_filter, self._imputed = row_filter, imputed
        trials = roles.weights if roles.weight_type == "trials" else None
        self._soft_target = (roles.target, trials) if is_soft else None
        self.soft_totals = np.zeros(2)  # unweighted, of each class
        self.classes = make_accumulator(roles.target)
        self.levels = {name: make_accumulator(name) for name in categorical}
        self.sparse_indices = np.empty(0, np.int32)
        self.row_count = self.complete_count = self.usable_count = 0
        self.missing_counts: Counter[str] = Counter()
        self.imputed_counts: Counter[str] = Counter()

    def add_table(self, table: Table) -> None:
        rows, weights = self._row_filter.select_rows(table)
        usable_count = int(np.count_nonzero(rows))
        self.row_count += len(table)
        complete_rows = rows if weights is None else self._row_filter.find_complete_rows(table)
        self.complete_count += int(np.count_nonzero(complete_rows))
        self.usable_count += usable_count
        self.missing_counts.update(_count_missing_values(table, self._row_filter.required_columns, slice(None)))
        self.imputed_counts.update(_count_missing_values(table, self._imputed, rows))
        selected_rows = None if usable_count == len(table) else rows
        if self._soft_target:
            proportions = read_proportions(table, *self._soft_target)[rows]
            self.soft_totals += (1 - proportions).sum(), proportions.sum()
        else:
            self.classes.add_table(table, selected_rows)
        for accumulator in self.levels.values():
            accumulator.add_table(table, selected_rows)
        if matrix := table.sparse_features:
            indices = matrix.indices[np.repeat(rows, np.diff(matrix.indptr))]
            self.sparse_indices = np.union1d(self.sparse_indices, indices)

    def merge_from(self, other: Self) -> None:
        for count in ("row_count", "complete_count", "usable_count", "soft_totals", "missing_counts", "imputed_counts"):
            setattr(self, count, getattr(self, count) + getattr(other, count))
        self.classes.merge_from(other.classes)
        for name, accumulator in self.levels.items():
            accumulator.merge_from(other.levels[name])
        self.sparse_indices = np.union1d(self.sparse_indices, other.sparse_indices)

    def make_notes(self) -> list[str]:
        notes = []
        if count := self.row_count - self.complete_count:
            columns = _format_column_counts(self.missing_counts)
            notes.append(f"Dropped {format_count(count, 'row')} with missing values: {columns}.")
        if count := self.complete_count - self.usable_count:
            notes.append(f"Dropped {format_count(count, 'row')} of weight zero.")
        if columns := _format_column_counts(self.imputed_counts):
            notes.append(f"Imputed missing values with the median, or a separate level: {columns}.")
        return notes


def _count_missing_values(table: Table, names: Sequence[str], rows: Mask | slice) -> dict[str, int]:
    return {name: int(mask[rows].sum()) for name in names if (mask := table.get_missing_mask(name)) is not None}


def _format_column_counts(counts: Counter[str]) -> str:
    names = sorted(+counts, key=lambda name: (-counts[name], name))
    return format_list([f"{name} ({counts[name]:,})" for name in names], 50)
