"""Bounds on the coefficients, and how they change the diagnosis of an unpenalized fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.errors import format_option

_MAX_RELATIVE_GRADIENT = 1e-7  # of a column's standard deviation, for each row; a smaller one is rounding error


class Bounds(NamedTuple):
    """Each has the shape (n_columns,), is in the units of X, and may be infinite."""

    lower: Floats
    upper: Floats

    def select_columns(self, columns: NDArray[np.bool_] | list[int]) -> "Bounds":
        return Bounds(self.lower[columns], self.upper[columns])

    def find_active(self, coef: Floats) -> NDArray[np.bool_]:
        """Return whether each entry of `coef` is at one of its bounds."""
        return (coef <= self.lower) | (coef >= self.upper)

    def find_divergent(self, coef: Floats) -> NDArray[np.bool_]:
        """Return whether each entry of `coef` has moved from its starting point toward an infinite bound."""
        change = coef - np.clip(0, self.lower, self.upper)
        can_increase, can_decrease = np.isinf(self.upper), np.isinf(self.lower)
        return np.asarray(can_increase & (can_decrease | (change > 0)) | can_decrease & (change < 0))

    def project_gradient(self, gradient: Floats) -> Floats:
        """Remove the entries that would move a coefficient of 0 out of bounds. If 0 is itself, they are infinite."""
        feasible = np.clip(gradient, np.where(self.upper > 0, -np.inf, 0), np.where(self.lower < 0, np.inf, 0))
        return np.where((self.lower > 0) | (self.upper < 0), np.inf, feasible)


def check_aliased_columns(dataset: Dataset, bounds: Bounds, theta: Floats, aliased: Sequence[int]) -> None:
    """Raise ValueError unless `theta`, whose `aliased` coefficients are 0, is optimal with those included too."""
    gradient = bounds.project_gradient(dataset.compute_loss_gradient(theta).gradient[0, 1 : 1 + dataset.n_columns])
    is_violated = np.abs(gradient) > _MAX_RELATIVE_GRADIENT * dataset.total_weight * dataset.scale
    if is_violated[list(aliased)].any():
        raise ValueError(
            "Some bounded columns are constant or collinear, and the fit depends on which of them is dropped. "
            f"Exclude the redundant ones, or use a penalty such as {format_option('alpha', 1)}."
        )
