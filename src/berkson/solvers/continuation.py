"""Starting points for a weak L2 penalty, from the solutions at stronger ones.

If the classes are nearly separated, Newton's quadratic model holds only near the optimum, and the optimum moves almost
linearly in log(alpha). Following it takes fewer passes than a damped search from far away.
"""

from collections.abc import Iterator
from math import ceil, log, log10

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.solvers.penalty import Penalty

STAGE_TOL = 0.03
_MIN_STAGE_COUNT = 2  # each divides alpha by about 10
_MAX_ROWS_PER_COEFFICIENT = 8  # with more, the classes are seldom nearly separated
_MIN_PENALTY_FRACTION = 0.1  # of the objective; below it, a weaker penalty hardly moves the optimum
_MIN_EXTRAPOLATED_ITERATIONS = 8  # after a faster fit, the pass at an extrapolated point is not worth its cost


class Continuation:
    """Records the solutions along a path of decreasing alphas, and extrapolates them."""

    def __init__(self, dataset: Dataset, penalty: Penalty) -> None:
        variances = dataset.variance[dataset.variance > 0]
        variance = 1.0 if penalty.standardize or not variances.size else float(np.median(variances))
        if penalty.factors is not None and penalty.factors.any():
            variance /= float(np.median(penalty.factors[penalty.factors > 0]))
        # A few times a typical coefficient's curvature at the null model.
        self._first_alpha = 4 * variance * dataset.total_weight / dataset.n_classes
        if dataset.n_rows > _MAX_ROWS_PER_COEFFICIENT * dataset.n_classes * dataset.n_columns:
            self._first_alpha = 0.0
        self._scales = np.concatenate([[1.0], dataset.scale])
        self._last: tuple[float, Floats] | None = None  # log(alpha) and theta
        self._slope: Floats | None = None  # of theta by log(alpha)
        self._slope_norm = self._slope_ratio = 0.0
        self._iteration_count = 0
        self._penalty_fraction = 1.0

    def iterate_stages(self, alpha: float) -> Iterator[float]:
        """Yield the alphas to fit roughly before `alpha`. Each must be recorded before the next is requested."""
        first_alpha = min(self._first_alpha, np.exp(self._last[0]) / 10) if self._last else self._first_alpha
        if 10**_MIN_STAGE_COUNT * alpha / 3 < first_alpha < np.inf:
            count = ceil(log10(first_alpha) - log10(alpha) - 0.5)
            for stage_alpha in np.geomspace(first_alpha, alpha, count + 1)[:-1].tolist():
                if (
                    self._last
                    and self._last[0] < log(self._first_alpha)
                    and self._penalty_fraction < _MIN_PENALTY_FRACTION
                ):
                    return
                yield stage_alpha

    def record_solution(self, alpha: float, theta: Floats, iteration_count: int, penalty_fraction: float) -> None:
        if self._last and log(alpha) < self._last[0]:
            self._slope = (theta - self._last[1]) / (log(alpha) - self._last[0])
            norm = float(np.sqrt(np.square(self._slope * self._scales).sum()))
            self._slope_ratio = min(norm / self._slope_norm, 1.0) if self._slope_norm else 1.0
            self._slope_norm = norm
        else:
            self._slope, self._slope_norm = None, 0.0
        self._last = (log(alpha), theta)
        self._iteration_count = iteration_count
        self._penalty_fraction = penalty_fraction

    def predict_theta(self, alpha: float) -> Floats | None:
        """Return an estimate of the solution at `alpha`, or None if the last solution is as good a start."""
        if self._last is None or self._slope is None or self._iteration_count < _MIN_EXTRAPOLATED_ITERATIONS:
            return None
        log_alpha, theta = self._last
        if not -log(30) < log(alpha) - log_alpha < 0:
            return None
        predicted: Floats = theta + self._slope * (self._slope_ratio * (log(alpha) - log_alpha))
        return predicted
