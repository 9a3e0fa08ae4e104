"""What every solver returns."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from berkson.data.matrices import Floats
from berkson.kernels import extension
from berkson.solvers.options import SolverOptions
from berkson.solvers.penalty import Penalty


class FitStatus(Enum):
    CONVERGED = auto()
    MAX_ITER_REACHED = auto()  # or gradient descent could not decrease the objective further
    DIVERGED = auto()  # gradient descent ended with a higher objective than it started with
    SEPARATED = auto()  # gradient descent classifies every row correctly, so there is no optimum


class GradientDescentHistory(NamedTuple):
    costs: Floats  # the mean log loss at the start and after each iteration
    learning_rates: Floats  # of each iteration; 0 if it was rejected
    center: Floats  # the iterations ran on (X - center) / scale
    scale: Floats


class FitResult(NamedTuple):
    coef: Floats  # (raw_output_count, n_columns), in the units of X
    intercept: Floats  # (raw_output_count,)
    loss: "extension.Loss"
    penalty: Penalty
    options: SolverOptions
    n_iter: int = 0
    status: FitStatus = FitStatus.CONVERGED
    aliased: Sequence[int] = ()  # the columns whose coefficients were set to 0 because of collinearity
    collinear: Sequence[int] = ()  # all the columns involved in that collinearity
    history: GradientDescentHistory | None = None
