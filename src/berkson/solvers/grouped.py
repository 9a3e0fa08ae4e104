"""One model for each range of rows. A compiled loop fits the well-posed groups, and `fit_dataset` the others."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.csr import Csr
from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats, Indices, Mask, Matrix, to_dense
from berkson.data.partition import Partition
from berkson.diagnostics.single_columns import ClassRanges, compute_ranges
from berkson.errors import ColumnRangeError, ConvergenceError, SeparationError
from berkson.kernels import extension
from berkson.solvers.cost_model import select_group_strategy
from berkson.solvers.fitting import fit_dataset
from berkson.solvers.newton import CONVERGED, MAX_ITERATIONS_BEFORE_DIAGNOSTICS, NewtonMinimizer, NewtonStatus
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty
from berkson.solvers.result import FitResult, FitStatus

_MAX_PENALIZED_ITERATIONS = 40  # A longer fit may have a huge value, for which `fit_dataset` checks.
_MAX_RELATIVE_ERROR = 1e-12  # of a sum of products, with a wide margin


class GroupFits(NamedTuple):
    coefs: Floats
    intercepts: Floats
    status: list[str]


def fit_groups(
    partition: Partition, starts: NDArray[np.int64], loss: "extension.Loss", penalty: Penalty, options: SolverOptions
) -> GroupFits:
    """Group g is rows `starts[g]:starts[g + 1]`."""
    dataset, group_count = Dataset.from_partition(partition, loss, 1), len(starts) - 1
    coefs = np.empty((group_count, loss.raw_output_count, dataset.n_columns))
    intercepts = np.empty((group_count, loss.raw_output_count))
    statuses = np.full(group_count, NewtonStatus.INVALID_GROUP, np.int32)
    if not penalty.alpha:
        penalty = penalty._replace(l1_ratio=0)
    check_degeneracy = not penalty.alpha or penalty.has_unpenalized_columns
    strategy = select_group_strategy(dataset, group_count, not penalty.is_smooth)
    if strategy and (penalty.is_smooth or not check_degeneracy):  # coordinate descent cannot detect collinearity
        minimizer = NewtonMinimizer(dataset, penalty, options, None, strategy)
        penalty.configure_objective(minimizer.objective, penalty.alpha)
        max_iter = MAX_ITERATIONS_BEFORE_DIAGNOSTICS if check_degeneracy else _MAX_PENALIZED_ITERATIONS
        max_iter = min(max_iter, options.iteration_limit)
        minimizer.kernel.fit_groups(starts, options.tol or 0.0, max_iter, check_degeneracy, coefs, intercepts, statuses)
    if penalty.l1_ratio and loss.is_shift_invariant:
        with np.errstate(all="ignore"):  # those of a failed group are uninitialized
            intercepts -= intercepts.mean(axis=1, keepdims=True)  # as in NewtonDriver.fit_alpha
    descriptions = ["ok"] * group_count
    if not len(failed_groups := np.flatnonzero(statuses != CONVERGED)):
        return GroupFits(coefs, intercepts, descriptions)
    rows, row_groups = _take_groups(partition, starts, statuses != CONVERGED)
    shape = loss.n_classes, len(failed_groups)
    keys = np.ravel_multi_index((rows.labels, row_groups), shape)
    class_counts = np.count_nonzero(np.bincount(keys, minlength=shape[0] * shape[1]).reshape(shape), axis=0)
    is_separated = np.zeros(len(failed_groups), bool)
    if check_degeneracy:
        is_separated = _has_separating_column(rows.X, keys, shape, penalty, options.fit_intercept)
        if penalty.is_zero and penalty.fixed is None and (sums := _sum_categories(rows.X)) is not None:
            is_separated |= _has_separating_column(sums, keys, shape, Penalty(), options.fit_intercept)
    has_iterate = statuses[failed_groups] != NewtonStatus.INVALID_GROUP
    if penalty.is_zero and has_iterate.any():
        is_separated |= has_iterate & _is_every_row_correct(
            rows, row_groups, coefs[failed_groups], intercepts[failed_groups]
        )
    coefs[failed_groups] = intercepts[failed_groups] = np.nan
    options = options._replace(max_pruning_operations=0)  # the status does not name the columns
    for index, group in enumerate(failed_groups.tolist()):
        if class_counts[index] < loss.n_classes:
            descriptions[group] = "one class" if class_counts[index] < 2 else "missing class"
        elif is_separated[index]:
            descriptions[group] = "separated"
        else:
            rows = partition.slice_rows(starts[group], starts[group + 1])
            descriptions[group], result = _fit_group(rows, loss, penalty, options)
            if result:
                coefs[group], intercepts[group] = result.coef, result.intercept
    return GroupFits(coefs, intercepts, descriptions)


def _take_groups(partition: Partition, starts: NDArray[np.int64], is_selected: Mask) -> tuple[Partition, Indices]:
    """Return the rows of positive weight in the selected groups, and each row's index among those groups."""
    row_counts = np.diff(starts)
    rows = partition.take_rows(np.flatnonzero(is_selected.repeat(row_counts)))
    row_groups = np.arange(np.count_nonzero(is_selected)).repeat(row_counts[is_selected])
    if rows.weights is None:
        return rows, row_groups
    indices = np.flatnonzero(rows.weights)
    return rows.take_rows(indices), row_groups[indices]


def _has_separating_column(
    X: Matrix, keys: NDArray[np.intp], shape: tuple[int, int], penalty: Penalty, fit_intercept: bool
) -> NDArray[np.bool_]:
    """For each group, whether an unpenalized column separates it. `keys` are flat indices into (classes, groups)."""
    with np.errstate(invalid="ignore"):
        ranges = ClassRanges(*(part.reshape(*shape, -1) for part in compute_ranges(X, keys, shape[0] * shape[1])))
    is_separating = ranges.find_separating(fit_intercept)
    if penalty.alpha:
        is_separating &= penalty.factors == 0
    if penalty.fixed is not None:
        is_separating &= ~penalty.fixed
    is_finite = (np.isfinite(ranges.minimum) & np.isfinite(ranges.maximum)).all(axis=(0, 2))  # else the fit raises
    return np.asarray(is_separating.any(axis=1) & is_finite)


def _sum_categories(X: Matrix) -> Floats | None:
    """Sum each run of mutually exclusive 0/1 columns of a dense, finite X: its reference level is where that is 0."""
    if isinstance(X, Csr) or not np.isfinite(X).all():
        return None
    sums: list[Floats] = []
    for column in X.T:
        if ((column == 0) | (column == 1)).all():
            if sums and not (sums[-1] * column).any():
                sums[-1] += column
            else:
                sums.append(column.astype(float))
    return np.column_stack(sums) if sums else None


def _is_every_row_correct(
    rows: Partition, row_groups: NDArray[np.intp], coefs: Floats, intercepts: Floats
) -> NDArray[np.bool_]:
    """For each group, whether its coefficients give each row's label the highest probability, which is separation."""
    X, n_rows = to_dense(rows.X), len(row_groups)
    logits, errors = np.zeros((max(coefs.shape[1], 2), n_rows)), np.zeros(n_rows)
    with np.errstate(all="ignore"):  # an invalid group's coefficients are arbitrary
        for output in range(-coefs.shape[1], 0):
            products, row_intercepts = X * coefs[row_groups, output], intercepts[row_groups, output]
            logits[output] = products.sum(axis=1) + row_intercepts
            errors += _MAX_RELATIVE_ERROR * (np.abs(products).sum(axis=1) + np.abs(row_intercepts))
        is_lower = logits < logits[rows.labels, np.arange(n_rows)] - errors
    return np.asarray(np.bincount(row_groups, is_lower.sum(axis=0) < len(logits) - 1, len(coefs)) == 0)


def _fit_group(
    partition: Partition, loss: "extension.Loss", penalty: Penalty, options: SolverOptions
) -> tuple[str, FitResult | None]:
    try:
        result = fit_dataset(Dataset.from_partition(partition, loss, 1), penalty, options)
    except SeparationError:
        return "separated", None
    except ColumnRangeError:
        return "out of range", None
    except ConvergenceError:
        return "not converged", None
    if result.status is not FitStatus.CONVERGED:
        return "not converged", result
    return "collinear" if result.aliased else "ok", result
