"""The likelihood of a training dataset at its fitted parameters, from which all inference starts."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats


class FittedLikelihood:
    """`theta` is on centered columns, and `loss` and `gradient` are those of the negative log likelihood there.

    `is_estimated`, shaped like `theta`, is false for a base class, aliased columns and an absent intercept.
    """

    def __init__(self, dataset: Dataset, theta: Floats, is_estimated: NDArray[np.bool_]) -> None:
        self.dataset, self.theta, self.is_estimated = dataset, theta, is_estimated
        sums = dataset.compute_loss_gradient(theta)
        self.loss, self.gradient = sums.loss, sums.gradient
        self._lock = threading.Lock()

    def make_coefficient_contrasts(self) -> Floats:
        """Return the matrix that maps the flattened theta to the coefficients of the uncentered columns."""
        row_count, width = self.theta.shape
        contrasts = np.eye(self.theta.size)
        for intercept_index in range(0, row_count * width, width):
            contrasts[intercept_index, intercept_index + 1 : intercept_index + width] = -self.dataset.center
        return contrasts

    @contextmanager
    def reopen_dataset(self) -> Iterator[Dataset]:
        """Use the dataset for a deferred statistic. It may share memory with arrays that the caller has modified."""
        with self._lock, self.dataset as dataset:  # a dataset's workspaces serve one caller at a time
            if not math.isclose(dataset.compute_loss_gradient(self.theta).loss, self.loss, rel_tol=1e-10):
                raise ValueError("the training rows have changed since they were summarized: call summarize again")
            yield dataset
