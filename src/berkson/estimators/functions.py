"""`hypothesis`, `cost` and `scale_features`: the components of the textbook algorithm."""

from typing import Any, NamedTuple

import numpy as np

from berkson.data.csr import Csr
from berkson.data.dataset import Dataset
from berkson.data.matrices import Floats
from berkson.data.partition import Partition
from berkson.data.prediction import EVENT_PROBABILITY, PROBABILITIES, predict_rows
from berkson.estimators.training_data import make_dataset
from berkson.estimators.validation import validate_features, validate_offset, validate_sample_weight
from berkson.kernels import extension


def _validate_theta(theta: Any, n_columns: int) -> Floats:
    theta_matrix = np.array(theta, float, ndmin=2, order="C")
    if theta_matrix.ndim != 2 or theta_matrix.shape[1] != 1 + n_columns or len(theta_matrix) in (0, 2):
        raise ValueError(
            f"theta needs the intercept and then {n_columns} coefficients, one for each column of X "
            f"(for three or more classes, a row of those for each), but its shape is {np.shape(theta)}"
        )
    if np.count_nonzero(np.isfinite(theta_matrix)) < theta_matrix.size:  # a microsecond faster than all()
        raise ValueError("theta contains NaN or infinity")
    return theta_matrix


def hypothesis(theta: Any, X: Any, offset: Any = None) -> Floats:
    """Compute the probabilities that `theta` predicts.

    Parameters
    ----------
    theta : array-like of shape (1 + n_features,), or (n_classes, 1 + n_features) for three or more classes
        The intercept, then the coefficients.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Without a column of ones.
    offset : array-like of shape (n_samples,) or (n_samples, n_classes), optional
        Added to the linear predictor.

    Returns
    -------
    ndarray of shape (n_samples,), or (n_samples, n_classes) for three or more classes
        For two classes, the probability of class 1.

    Examples
    --------
    >>> from berkson import hypothesis
    >>> hypothesis([-1, 1], [[1], [2]]).round(3)
    array([0.5  , 0.731])
    """
    X = validate_features(X)
    theta_matrix = _validate_theta(theta, X.shape[1])
    if offset is not None:
        offset = validate_offset(offset, X.shape[0], len(theta_matrix))
    loss, coef, intercept = extension.make_loss(max(len(theta_matrix), 2)), theta_matrix[:, 1:], theta_matrix[:, 0]
    if len(theta_matrix) > 1:
        return predict_rows(X, loss, coef, intercept, offset, PROBABILITIES)
    return predict_rows(X, loss, coef, intercept, offset, EVENT_PROBABILITY)[:, 0]


def cost(theta: Any, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
    """Compute the weighted mean log loss of `theta`.

    Parameters
    ----------
    theta : array-like of shape (1 + n_features,), or (n_classes, 1 + n_features) for three or more classes
        The intercept, then the coefficients.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Without a column of ones.
    y : array-like of shape (n_samples,)
        Class indices, from 0.
    sample_weight, offset
        As in `LogisticRegression.fit`.

    Returns
    -------
    float

    Examples
    --------
    >>> from berkson import cost
    >>> round(cost([0, 0], [[1], [2]], [0, 1]), 4)
    0.6931
    """
    X = validate_features(X)
    theta_matrix = _validate_theta(theta, X.shape[1])
    dataset, _ = make_dataset(X, y, sample_weight, offset, classes=np.arange(max(len(theta_matrix), 2)))
    with dataset:
        result = dataset.compute_loss_gradient(theta_matrix)
        if not np.isfinite(result.gradient).all():
            dataset.compute_column_statistics()  # raises an error that gives the row and column
    if sample_weight is None:
        return float(result.loss) / dataset.n_rows
    return float(result.loss) / float(validate_sample_weight(sample_weight, dataset.n_rows).sum())


class ScaledFeatures(NamedTuple):
    """The result of `scale_features`."""

    X: Floats
    mean: Floats
    scale: Floats


def scale_features(X: Any, sample_weight: Any = None) -> ScaledFeatures:
    """Standardize the columns of X.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    sample_weight : array-like of shape (n_samples,), optional

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        ``(X - mean) / scale``. This and the other results are the fields of a named tuple.
    mean : ndarray of shape (n_features,)
    scale : ndarray of shape (n_features,)
        The population standard deviation, or 1 for a constant column.

    Examples
    --------
    >>> from berkson import scale_features
    >>> scaled, mean, scale = scale_features([[1], [5]])
    >>> scaled.tolist(), mean.tolist(), scale.tolist()
    ([[-1.0], [1.0]], [3.0], [2.0])
    """
    X = validate_features(X)
    if isinstance(X, Csr):
        raise TypeError(
            "Centering sparse data would make it dense. Pass standardize=True to LogisticRegression instead."
        )
    weights = None if sample_weight is None else validate_sample_weight(sample_weight, len(X))
    partition = Partition(X, np.zeros(len(X), np.int32), weights)
    with Dataset.from_partition(partition, extension.BinomialLoss()) as dataset:
        dataset.compute_column_statistics()
        dataset.check_tiny_columns()
        mean, scale, scaled = dataset.mean, dataset.scale, np.empty_like(X, float)
        list(dataset.map_partitions(_write_scaled_block, scaled, mean, scale))
    return ScaledFeatures(scaled, mean, scale)


def _write_scaled_block(block: Any, scaled: Floats, mean: Floats, scale: Floats) -> None:
    X, out = block.matrix.stored, scaled[block.first_row : block.first_row + block.n_rows]
    if len(X) > 1000 and X.shape[1] < 100 and X.flags.c_contiguous and out.flags.c_contiguous:
        # NumPy has a per-row overhead, so short rows are concatenated 32 at a time.
        end, width = len(X) - len(X) % 32, 32 * X.shape[1]
        flattened = out[:end].reshape(-1, width)
        np.subtract(X[:end].reshape(-1, width), np.tile(mean, 32), out=flattened)
        flattened /= np.tile(scale, 32)
        X, out = X[end:], out[end:]
    np.divide(np.subtract(X, mean, out=out), scale, out=out)
