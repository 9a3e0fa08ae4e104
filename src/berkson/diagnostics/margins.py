"""The training rows as inequalities: a row's raw prediction for its label should exceed that for each other class.

A row z with label y gives a constraint a = (e_y - e_k) (x) z for each other class k; `a . direction` is its margin.
Only differences between classes matter, so a direction omits class 0: it is (n_classes - 1, 1 + n_columns),
flattened. The tasks here take a block, and store per-constraint values as (rows, other classes).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats
from berkson.diagnostics.inequalities import ZERO_TOLERANCE
from berkson.diagnostics.null_space import multiply_rows
from berkson.kernels import extension

_BATCH_VALUES = 1 << 19  # margins computed at once: larger temporary arrays leave the cache


class Constraints(NamedTuple):
    """Constraint i is signs[i] (x) rows[i]."""

    margins: Floats
    hashes: Floats  # margins under a random direction: equal for duplicates, and 0 for implicit equalities
    rows: Floats
    signs: Floats


def _list_other_classes(labels: NDArray[Any], n_classes: int) -> NDArray[np.intp]:
    return np.asarray((np.arange(n_classes)[:, None] + np.arange(1, n_classes)) % n_classes).take(labels, axis=0)


def compute_margins(block: "extension.Block", directions: Floats, n_classes: int) -> Floats:
    """Return an array of shape (rows, directions, other classes). Rows of weight 0 have margins of 0."""
    products = multiply_rows(block, directions.reshape(len(directions) * (n_classes - 1), -1))
    # Intermediate arrays have the rows last, since NumPy is several times faster along a long axis.
    by_class = products.T.reshape(len(directions), n_classes - 1, block.n_rows)
    if n_classes == 2:
        return np.asarray(np.multiply(by_class, 2.0 * block.labels - 1, order="C")).transpose(2, 0, 1)
    all_classes = np.zeros((len(directions), n_classes, block.n_rows))
    all_classes[:, 1:] = by_class
    rotations = (np.arange(n_classes)[:, None] + np.arange(n_classes)) % n_classes * block.n_rows
    label_first = all_classes.reshape(len(directions), -1).take(
        rotations.take(block.labels, 1) + np.arange(block.n_rows), 1
    )
    return np.asarray(label_first[:, :1] - label_first[:, 1:]).transpose(2, 0, 1)


def _scatter_to_classes(block: "extension.Block", values: Floats) -> Floats:
    """Convert (rows, any, other classes) to (rows, any, classes): negated, with their total under the row's label."""
    n_rows, count, n_classes = len(values), values.shape[1], values.shape[2] + 1
    rows_last, label_first = values.transpose(1, 2, 0), np.empty((count, n_classes, n_rows))
    np.sum(rows_last, axis=1, out=label_first[:, 0])
    np.negative(rows_last, out=label_first[:, 1:])
    rotations = (np.arange(n_classes)[:, None] - np.arange(n_classes)) % n_classes * n_rows
    indices = rotations.take(block.labels, 1) + np.arange(n_rows)
    return np.asarray(label_first.reshape(count, -1).take(indices, 1)).transpose(2, 0, 1)


def sum_constraints(block: "extension.Block", values: Floats) -> Floats:
    """Return sums of the constraints, with `values` as multipliers: the transpose of `compute_margins`."""
    is_binary = values.shape[2] == 1
    products = (
        values * (2.0 * block.labels - 1)[:, None, None] if is_binary else _scatter_to_classes(block, values)[:, :, 1:]
    )
    sums: Floats = block.multiply_transpose(np.ascontiguousarray(products.reshape(block.n_rows, -1)))
    return sums.reshape(values.shape[1], -1)


def compute_multipliers(block: "extension.Block", theta: Floats, steps: Floats) -> Floats:
    """Return the other classes' weighted probabilities at `theta`, or 0 where tiny or a step's margin exceeds 1/2."""
    probabilities = block.compute_probabilities(theta)
    n_classes = probabilities.shape[1]
    values: Floats = np.take_along_axis(probabilities, _list_other_classes(block.labels, n_classes), axis=1)
    # Newton's method drives separated rows far below this, where they would make the Gram matrix ill-conditioned.
    values[~(values > 1e-6)] = 0
    if block.weights is not None:
        values *= block.weights[:, None]
    if len(steps):
        values[(compute_margins(block, steps, n_classes) > 0.5).any(axis=1)] = 0
    return values


def compute_weighted_gram(block: "extension.Block", theta: Floats, steps: Floats) -> Floats:
    """Return the sum of multiplier * a a', with the sum of multiplier * a as an extra row."""
    values = compute_multipliers(block, theta, steps)
    total = sum_constraints(block, values[:, None, :])
    if values.shape[1] == 1:
        return np.vstack([block.compute_gram(values[:, 0]), total])
    class_weights = np.abs(_scatter_to_classes(block, values[:, None, :])[:, 0, :])
    classes = range(1, class_weights.shape[1])
    parts = {(k, k): block.compute_gram(class_weights[:, k].copy()) for k in classes}
    for k in classes:
        for m in range(1, k):
            pair_weights = (block.labels == k) * class_weights[:, m] + (block.labels == m) * class_weights[:, k]
            parts[k, m] = parts[m, k] = -block.compute_gram(pair_weights)
    return np.vstack([np.block([[parts[k, m] for m in classes] for k in classes]), total])


def multiply_weighted_gram(block: "extension.Block", theta: Floats, steps: Floats, directions: Floats) -> Floats:
    multipliers, n_classes = compute_multipliers(block, theta, steps), block.n_classes
    values = np.asfortranarray(multipliers)[:, None, :]  # the margins have the rows last too
    batch_size = max(1, _BATCH_VALUES // multipliers.size)
    batches = (directions[start : start + batch_size] for start in range(0, len(directions), batch_size))
    return np.vstack([sum_constraints(block, values * compute_margins(block, batch, n_classes)) for batch in batches])


def compute_max_margins(block: "extension.Block", theta: Floats, steps: Floats, directions: Floats) -> Floats:
    """Return each direction's largest margin among the constraints with a positive multiplier."""
    has_multiplier = compute_multipliers(block, theta, steps) > 0
    margins = compute_margins(block, directions, has_multiplier.shape[1] + 1)
    return np.array([margins[:, index][has_multiplier].max(initial=0) for index in range(len(directions))])


def find_violated_constraints(block: "extension.Block", directions: Floats, n_classes: int, count: int) -> Constraints:
    """Return up to `count` distinct constraints with the lowest margins under 1.

    `directions` holds the direction to test, and the random one that gives the hashes.
    """
    margins = compute_margins(block, directions, n_classes)
    margin_values, hashes = margins[:, 0].T.ravel(), margins[:, 1].T.ravel()
    indices = np.flatnonzero((margin_values < 1) & (np.abs(hashes) > ZERO_TOLERANCE))
    indices = indices[_select_lowest_distinct(margin_values[indices], hashes[indices], count)]
    other_class, row = np.divmod(indices, block.n_rows)
    labels, one_hot = block.labels[row], np.eye(n_classes)[:, 1:]
    signs = one_hot[labels] - one_hot[(labels + other_class + 1) % n_classes]
    return Constraints(margin_values[indices], hashes[indices], block.take_rows(row), signs)


def merge_constraints(count: int, first: Constraints, second: Constraints) -> Constraints:
    """Return up to `count` distinct constraints with the lowest margins."""
    merged = Constraints(*map(np.concatenate, zip(first, second, strict=True)))
    indices = _select_lowest_distinct(merged.margins, merged.hashes, count)
    return Constraints(*(field[indices] for field in merged))


def _select_lowest_distinct(margin_values: Floats, hashes: Floats, count: int) -> NDArray[np.intp]:
    """Categorical rows repeat, and duplicates of one constraint must not displace the others."""
    candidates = np.arange(len(margin_values))
    if len(candidates) > 32 * count:  # sorting them all would take longer than the pass
        candidates = np.argpartition(margin_values, 32 * count)[: 32 * count]
    mantissa, exponent = np.frexp(hashes[candidates])
    candidates = candidates[np.unique(np.ldexp(mantissa.round(11), exponent), return_index=True)[1]]
    return candidates[np.argsort(margin_values[candidates], kind="stable")[:count]]
