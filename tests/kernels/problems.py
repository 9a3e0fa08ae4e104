"""Memory layouts of a matrix, and random problems whose sums are computed independently in NumPy."""

from dataclasses import dataclass

import numpy as np

from berkson.data.csr import Csr
from berkson.data.matrices import open_matrix


def make_strided(X):
    """Neither rows nor columns are contiguous, and the gaps hold values that must not be read."""
    buffer = np.full((2 * len(X), 3 * X.shape[1]), np.nan if X.dtype.kind == "f" else 99, X.dtype)
    buffer[::2, ::3] = X
    return buffer[::2, ::3]


def make_padded(X, order):
    """Rows or columns are contiguous, with a gap after each."""
    buffer = np.full((len(X) + 3, X.shape[1] + 2), np.nan if X.dtype.kind == "f" else 99, X.dtype, order)
    buffer[1:-2, 1:-1] = X
    return buffer[1:-2, 1:-1]


def make_csr(X, is_reversed=False):
    rows, columns = np.nonzero(X[:, ::-1] if is_reversed else X)
    columns = X.shape[1] - 1 - columns if is_reversed else columns
    indptr = np.searchsorted(rows, np.arange(len(X) + 1)).astype(np.int64)
    return Csr(X[rows, columns], columns.astype(np.int32), indptr, X.shape)


def make_csr_slice(X):
    """Rows from the middle of a larger matrix, whose arrays it shares."""
    larger = make_csr(np.vstack([np.ones((2, X.shape[1]), X.dtype), X, np.ones((1, X.shape[1]), X.dtype)]))
    return Csr(larger.data, larger.indices, larger.indptr[2:-1], X.shape)


DENSE_LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "padded C": lambda X: make_padded(X, "C"),
    "padded Fortran": lambda X: make_padded(X, "F"),
    "strided": make_strided,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "rows reversed": lambda X: X[::-1].copy()[::-1],
}
LAYOUTS = DENSE_LAYOUTS | {
    "sparse": make_csr,
    "unsorted sparse": lambda X: make_csr(X, True),
    "sparse slice": make_csr_slice,
}


@dataclass
class Problem:
    X: np.ndarray
    labels: np.ndarray
    n_classes: int
    weights: np.ndarray | None
    offset: np.ndarray | None

    @classmethod
    def generate_random(cls, n_rows, n_columns, n_classes, weighted=True, dtype=float):
        random = np.random.default_rng([n_rows, n_columns, n_classes])
        values = random.normal(0.5, 2, (n_rows, n_columns)) * (random.random((n_rows, n_columns)) < 0.7)
        X = (np.abs(values) if np.dtype(dtype).kind == "u" else values).astype(dtype)
        labels = random.permutation(np.arange(n_rows) % n_classes).astype(np.int32)
        if not weighted:
            return cls(X, labels, n_classes, None, None)
        offset = random.normal(0, 0.5, (n_rows, 1 if n_classes == 2 else n_classes))
        return cls(X, labels, n_classes, random.uniform(0.2, 3, n_rows), offset)

    def make_block(self, extension, layout="C"):
        return extension.Block(
            open_matrix(LAYOUTS[layout](self.X)),
            self.labels,
            extension.make_loss(self.n_classes),
            self.weights,
            self.offset,
        )

    @property
    def row_weights(self):
        return np.ones(len(self.X)) if self.weights is None else self.weights

    def make_theta(self):
        shape = 1 if self.n_classes == 2 else self.n_classes, 1 + self.X.shape[1]
        return np.random.default_rng(1).normal(0, 0.5 / np.sqrt(shape[1]), shape)

    def make_design(self, center=0.0):
        return np.column_stack([np.ones(len(self.X)), self.X.astype(float) - center])

    def compute_log_probabilities(self, Z, theta):
        logits = Z @ theta.T + (0 if self.offset is None else self.offset)
        if self.n_classes == 2:
            logits = np.column_stack([np.zeros(len(Z)), logits])
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

    def compute_loss_gradient(self, Z, theta):
        log_probabilities, indicators = self.compute_log_probabilities(Z, theta), np.eye(self.n_classes)[self.labels]
        derivatives = (np.exp(log_probabilities) - indicators)[:, -len(theta) :]
        return -self.row_weights @ (log_probabilities * indicators).sum(axis=1), (derivatives.T * self.row_weights) @ Z

    def compute_hessian(self, Z, theta):
        p, outputs = np.exp(self.compute_log_probabilities(Z, theta))[:, -len(theta) :], range(len(theta))
        return np.block(
            [[(Z.T * (self.row_weights * p[:, k] * ((k == m) - p[:, m]))) @ Z for m in outputs] for k in outputs]
        )


def assert_close(actual, expected, tol=1e-12):
    """Compare relative to the largest entry, since the sums have cancellation."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape
    assert np.abs(actual - expected).max(initial=0) <= tol * max(np.abs(expected).max(initial=0), 1)
