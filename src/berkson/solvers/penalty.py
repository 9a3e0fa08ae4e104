"""The penalty term of the objective, and the constraints on the coefficients."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats

if TYPE_CHECKING:
    from berkson.kernels import extension
    from berkson.solvers.bounds import Bounds


class Penalty(NamedTuple):
    """alpha * sum_j factors_j * ((1 - l1_ratio) / 2 * coef_j**2 + l1_ratio * |coef_j|). Intercepts are unpenalized."""

    alpha: float = 0.0
    l1_ratio: float = 0.0
    factors: Floats | None = None  # (n_columns,), finite; None means all 1
    standardize: bool = False  # penalize the coefficients that columns of unit variance would have
    fixed: NDArray[np.bool_] | None = None  # (n_columns,); the columns whose coefficients are fixed at 0
    bounds: "Bounds | None" = None

    @property
    def is_zero(self) -> bool:
        return self.alpha == 0 or (self.factors is not None and not self.factors.any())

    @property
    def is_smooth(self) -> bool:
        """Whether there is neither an L1 term nor a bound."""
        return not self.l1_ratio and self.bounds is None

    @property
    def has_unpenalized_columns(self) -> bool:
        return self.factors is not None and not self.factors.all()

    def select_columns(self, columns: NDArray[np.bool_] | list[int]) -> "Penalty":
        factors, fixed = (None if values is None else values[columns] for values in (self.factors, self.fixed))
        bounds = self.bounds and self.bounds.select_columns(columns)
        return Penalty(self.alpha, self.l1_ratio, factors, self.standardize, fixed, bounds)  # type: ignore[arg-type]

    def fix_columns(self, columns: list[int], n_columns: int) -> "Penalty":
        """Return this penalty with the coefficients of `columns` also fixed at 0."""
        fixed = np.zeros(n_columns, bool) if self.fixed is None else self.fixed.copy()
        fixed[columns] = True
        return self._replace(fixed=fixed)

    def configure_objective(
        self, objective: "extension.Objective", alpha: float, sample: "extension.LossEvaluator | None" = None
    ) -> None:
        """Pass this penalty to the kernels. `alpha` is an argument because it varies along a path."""
        objective.set_penalty(alpha * (1 - self.l1_ratio), alpha * self.l1_ratio, self.factors, self.fixed, sample)
