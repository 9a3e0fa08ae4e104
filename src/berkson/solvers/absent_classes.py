"""Giving a class that has no weight its own coefficients, after a fit to the other classes."""

import numpy as np
from numpy.typing import NDArray

from berkson.data.matrices import Floats

# The optimal intercept of such a class is minus infinity. This finite one gives a probability below 5e-18.
ABSENT_CLASS_MARGIN = 40.0


def insert_absent_classes(coef: Floats, intercept: Floats, is_present: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Return the coef and intercept of all the classes, given those of the present classes (zeros, if only one)."""
    parameters = np.column_stack([coef, intercept])
    if is_present.sum() == 2:  # from the binary to the softmax layout
        parameters = parameters * [[-0.5], [0.5]]
    # The mean of the raw predictions never exceeds their maximum, so the margin holds for every row.
    expanded = np.tile(parameters.mean(axis=0), (len(is_present), 1))
    expanded[:, -1] -= ABSENT_CLASS_MARGIN
    expanded[is_present] = parameters
    if len(is_present) == 2:
        expanded = np.diff(expanded, axis=0)
    return expanded[:, :-1].copy(), expanded[:, -1].copy()
