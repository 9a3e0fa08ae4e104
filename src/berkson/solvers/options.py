"""The choice of solver, and its settings."""

from typing import NamedTuple

# By method. Gradient descent bounds the mean gradient by `tol`; Newton's method bounds the objective's relative gap.
DEFAULT_TOL = {"newton": 1e-9, "batch": 1e-7, "sgd": 1e-3}
# Only Newton's diagonal approximation, on highly correlated columns, needs more than a few hundred iterations.
DEFAULT_MAX_ITER = {"newton": 20_000, "batch": 10_000, "sgd": 1000}
MIN_TOL = 1e-20  # rounding error makes a smaller relative gap unreachable


class SolverOptions(NamedTuple):
    fit_intercept: bool = True
    tol: float | None = DEFAULT_TOL["newton"]  # None disables the stopping test of gradient descent
    max_iter: int | None = None  # None means DEFAULT_MAX_ITER, and then Newton's method converges or raises
    method: str = "newton"  # or "firth", "batch", "sgd"
    learning_rate: float | None = None  # None means an adaptive rate
    shuffle: bool = True  # whether each epoch of "sgd" visits the rows in a new order
    seed: int | None = 0  # of those orders; None draws one
    max_pruning_operations: float | None = None  # for minimizing the columns of a SeparationError

    @property
    def iteration_limit(self) -> int:
        return self.max_iter or DEFAULT_MAX_ITER[self.method]
