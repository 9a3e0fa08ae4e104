"""Generated problems, and a NumPy oracle for a fit's optimality gap."""

import numpy as np
import scipy.sparse as sp
from scipy.special import log_softmax


def make_problem(n_rows=300, n_columns=5, classes=2, seed=0, density=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)) + 0.5 * rng.normal(size=(n_rows, 1))
    X *= rng.random(X.shape) < density
    return X, draw_labels(rng, X, classes)


def draw_labels(rng, X, classes=2, shift=0.0):
    logits = X @ rng.normal(size=(X.shape[1], classes))
    logits = 0.8 * (logits - logits.mean(axis=0)) / logits.std(axis=0)
    logits[:, -1] += shift
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def get_theta(model):
    return np.column_stack([model.intercept_, model.coef_])


def assert_same_fit(model, other, tolerance=1e-6):
    np.testing.assert_allclose(get_theta(model), get_theta(other), rtol=tolerance, atol=tolerance)


def estimate_gap(model, X, y, weights=None):
    """Return the relative decrease that an exact Newton step predicts, fixing zeros that meet the KKT conditions."""
    X = X.toarray() if sp.issparse(X) else np.asarray(X, float)
    weights = np.ones(len(y)) if weights is None else weights
    mean = np.average(X, axis=0, weights=weights) * model.fit_intercept
    Z = np.column_stack([np.full(len(y), float(model.fit_intercept)), X - mean])
    theta = np.column_stack([model.intercept_ + model.coef_ @ mean, model.coef_])
    raw_output_count = len(theta)
    logs = log_softmax(np.pad(Z @ theta.T, ((0, 0), (int(raw_output_count == 1), 0))), axis=1)
    p = np.exp(logs)[:, -raw_output_count:]
    residuals = p - np.eye(logs.shape[1])[y, -raw_output_count:]

    strengths = np.tile(np.append(0, np.full(X.shape[1], model.alpha)), raw_output_count)
    l1, l2, theta = strengths * model.l1_ratio, strengths * (1 - model.l1_ratio), theta.ravel()
    value = l2 @ theta**2 / 2 + l1 @ np.abs(theta) - weights @ logs[np.arange(len(y)), y]
    gradient = ((residuals.T * weights) @ Z).ravel() + l2 * theta
    gradient = np.where(theta == 0, gradient - gradient.clip(-l1, l1), gradient + l1 * np.sign(theta))
    outputs = range(raw_output_count)
    hessian = np.block([[(Z.T * weights * p[:, k] * ((k == m) - p[:, m])) @ Z for m in outputs] for k in outputs])
    hessian += np.diag(l2)

    is_free = ((theta != 0) | (gradient != 0)) & (hessian.diagonal() > 0)
    norms = np.sqrt(hessian.diagonal()[is_free])
    hessian, gradient = hessian[np.ix_(is_free, is_free)] / np.outer(norms, norms), gradient[is_free] / norms
    return gradient @ np.linalg.solve(hessian + 1e-13 * np.eye(len(gradient)), gradient) / 2 / value
