"""The inverse link of each loss, with the derivatives that effects, intervals and influence measures need.

Arrays have a row for each observation. C counts the reported classes (of two, only the event), and R the raw outputs.
The rows are adjacent in memory, because NumPy's loops are slow along an axis as short as the classes.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from berkson.data.matrices import Floats
from berkson.data.prediction import apply_inverse_link
from berkson.kernels import extension


class InverseLink(ABC):
    """The class probabilities as a function of the raw predictions, evaluated at `raw_predictions`, of shape (n, R)."""

    def __init__(self, loss: "extension.Loss", raw_predictions: Floats) -> None:
        self.raw_predictions = raw_predictions
        self.class_probabilities = apply_inverse_link(loss, raw_predictions)  # of every class

    @property
    def probabilities(self) -> Floats:
        """Of shape (n, C)."""
        return self.class_probabilities

    @property
    @abstractmethod
    def jacobian(self) -> Floats:
        """The derivative of each probability by each raw prediction, of shape (n, C, R)."""

    @abstractmethod
    def differentiate_probabilities(self, direction: Floats) -> Floats:
        """Return the derivative of `probabilities` along `direction`, of shape (n, R) or (1, R)."""

    @abstractmethod
    def differentiate_jacobian(self, direction: Floats) -> Floats:
        """Return the derivative of `jacobian` along `direction`."""

    @abstractmethod
    def compute_logits(self, raw_covariances: Floats) -> tuple[Floats, Floats]:
        """Return log(p / (1 - p)) for `probabilities`, without cancellation where p is near 1, and its variance.

        `raw_covariances`, of shape (n, R, R), is that of the raw predictions.
        """

    @property
    def hessian_weights(self) -> Floats:
        """The information about the raw predictions, of shape (n, R, R). For a canonical link it is the Jacobian."""
        return self.jacobian


class _Sigmoid(InverseLink):
    @property
    def probabilities(self) -> Floats:
        return self.class_probabilities[:, 1:]

    @cached_property
    def jacobian(self) -> Floats:
        return (self.class_probabilities[:, 0] * self.class_probabilities[:, 1])[:, None, None]

    def differentiate_probabilities(self, direction: Floats) -> Floats:
        return self.jacobian[:, 0] * direction

    def differentiate_jacobian(self, direction: Floats) -> Floats:
        difference = self.class_probabilities[:, :1] - self.probabilities
        return self.jacobian * (difference * direction)[:, None]

    def compute_logits(self, raw_covariances: Floats) -> tuple[Floats, Floats]:
        return self.raw_predictions, raw_covariances[:, 0]


class _Softmax(InverseLink):
    def __init__(self, loss: "extension.Loss", raw_predictions: Floats) -> None:
        super().__init__(loss, raw_predictions)
        self.class_probabilities = np.asfortranarray(self.class_probabilities)

    @cached_property
    def jacobian(self) -> Floats:
        p = self.probabilities
        return _add_diagonal(_multiply_outer(-p, p), p)

    def differentiate_probabilities(self, direction: Floats) -> Floats:
        p = self.probabilities
        derivatives: Floats = p * np.subtract(direction, (p * direction).sum(axis=1, keepdims=True), order="F")
        return derivatives

    def differentiate_jacobian(self, direction: Floats) -> Floats:
        p, derivatives = self.probabilities, self.differentiate_probabilities(direction)
        products = _multiply_outer(-p, derivatives)  # the product rule, applied to diag(p) - p p'
        return _add_diagonal(np.add(products.transpose(1, 2, 0), products.T, order="C").transpose(2, 0, 1), derivatives)

    def compute_logits(self, raw_covariances: Floats) -> tuple[Floats, Floats]:
        identity = np.eye(self.raw_predictions.shape[1])[..., None]
        others = np.where(identity, -np.inf, np.ascontiguousarray(self.raw_predictions.T))  # (C, R, n)
        maxima = others.max(axis=1, keepdims=True)
        exponentials = np.exp(others - maxima)
        totals = exponentials.sum(axis=1, keepdims=True)
        jacobian = np.ascontiguousarray((identity - exponentials / totals).transpose(2, 0, 1))
        return self.raw_predictions - (maxima + np.log(totals))[:, 0].T, _apply_delta_method(jacobian, raw_covariances)


class _Cumulative(InverseLink):
    """Proportional odds. The raw predictions are the log odds of exceeding each class except the last."""

    def __init__(self, loss: "extension.Loss", raw_predictions: Floats) -> None:
        self.raw_predictions = raw_predictions = np.asfortranarray(raw_predictions)
        tails = np.log1p(np.exp(-np.abs(raw_predictions)))
        self._log_above = np.minimum(raw_predictions, 0) - tails
        self._log_below = np.minimum(-raw_predictions, 0) - tails
        self._densities = np.exp(self._log_above + self._log_below)
        with np.errstate(divide="ignore"):
            log_gaps = np.log(-np.expm1(np.diff(raw_predictions)))
        self._log_probabilities = _pad_classes(self._log_above, 1, 0) + _pad_classes(self._log_below, 0, 1)
        self._log_probabilities[:, 1:-1] += log_gaps
        self.class_probabilities = np.exp(self._log_probabilities)

    @cached_property
    def jacobian(self) -> Floats:
        return _assign_to_neighbors(self._densities)

    def differentiate_probabilities(self, direction: Floats) -> Floats:
        changes = self._densities * direction
        return _pad_classes(changes, 1, 0) - _pad_classes(changes, 0, 1)

    def differentiate_jacobian(self, direction: Floats) -> Floats:
        return _assign_to_neighbors(-self._densities * np.tanh(self.raw_predictions / 2) * direction)

    def compute_logits(self, raw_covariances: Floats) -> tuple[Floats, Floats]:
        log_others = np.logaddexp(
            _pad_classes(self._log_below, 1, 0, -np.inf), _pad_classes(self._log_above, 0, 1, -np.inf)
        )
        log_variances, log_densities = self._log_probabilities + log_others, self._log_above + self._log_below
        jacobian = _assign_to_neighbors(
            np.exp(log_densities - log_variances[:, :-1]), np.exp(log_densities - log_variances[:, 1:])
        )
        return self._log_probabilities - log_others, _apply_delta_method(jacobian, raw_covariances)

    @property
    def hessian_weights(self) -> Floats:
        scaled = self.jacobian / np.maximum(self.class_probabilities, 1e-300)[..., None]
        return self.jacobian.transpose(0, 2, 1) @ scaled


def _apply_delta_method(jacobian: Floats, raw_covariances: Floats) -> Floats:
    return np.asarray(np.einsum("icr,icr->ic", jacobian @ raw_covariances, jacobian))


def _multiply_outer(first: Floats, second: Floats) -> Floats:
    """Return each row's outer product, of shape (n, C, R)."""
    return np.multiply(first.T[:, None], second.T, order="C").transpose(2, 0, 1)


def _pad_classes(values: Floats, before: int, after: int, fill_value: float = 0) -> Floats:
    padded = np.full((len(values), before + values.shape[1] + after), fill_value, float, order="F")
    padded[:, before : before + values.shape[1]] = values
    return padded


def _assign_to_neighbors(lower: Floats, upper: Floats | None = None) -> Floats:
    """Return an array (n, R + 1, R) in which each cutpoint subtracts from the class below, and adds to that above."""
    n_rows, count = lower.shape
    matrices = np.zeros((count + 1, count, n_rows)).transpose(2, 0, 1)
    _add_diagonal(matrices[:, :-1], -lower)
    _add_diagonal(matrices[:, 1:], lower if upper is None else upper)
    return matrices


def _add_diagonal(matrices: Floats, diagonals: Floats) -> Floats:
    np.einsum("ikk->ik", matrices)[:] += diagonals
    return matrices


_INVERSE_LINKS: dict[type, type[InverseLink]] = {
    extension.BinomialLoss: _Sigmoid,
    extension.MultinomialLoss: _Softmax,
    extension.SoftBinomialLoss: _Sigmoid,
    extension.SoftMultinomialLoss: _Softmax,
    extension.OrdinalLoss: _Cumulative,
}


def check_has_inverse_link(loss: "extension.Loss") -> None:
    if loss.is_stratified:
        raise ValueError(
            "a conditional model estimates no intercept for a stratum, so it has no effects, intervals or diagnostics "
            "on the scale of probabilities; its odds ratios and contrasts are available"
        )


def evaluate_inverse_link(loss: "extension.Loss", raw_predictions: Floats) -> InverseLink:
    check_has_inverse_link(loss)
    return _INVERSE_LINKS[type(loss)](loss, raw_predictions)
