"""Results of the kernels. They are defined outside the builds, so that their pickles load on any CPU."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class ColumnStatistics(NamedTuple):
    """The weighted mean and variance of each column of X, and the value subtracted from it in Z = [1, X - center]."""

    mean: NDArray[np.float64]
    variance: NDArray[np.float64]
    center: NDArray[np.float64]


class _RowSums:
    """Sums over rows, to which `+=` adds those of other rows field by field."""

    def __iadd__(self, other: Self) -> Self:
        fields = vars(self)
        for name, value in vars(other).items():
            fields[name] += value
        return self


class LossGradient(_RowSums):
    """The weighted sum of the losses (an array if there are several models), and its gradient, shaped like theta."""

    def __init__(self, loss: Any, gradient: NDArray[np.float64]) -> None:
        self.loss, self.gradient = loss, gradient


class ColumnMoments(_RowSums):
    """Weighted sums of the columns of Z and of their squares, of each class's indicator, and of the offsets."""

    def __init__(self, shape: tuple[int, int], n_classes: int, raw_output_count: int) -> None:
        self.first, self.second = np.empty(shape), np.zeros(shape)
        self.class_totals, self.offset_totals = np.zeros(n_classes), np.zeros(raw_output_count)
