"""Conditional logistic regression, in plain Python loops.

A stratum's likelihood is the probability of its events among all subsets of its rows of the same size, where a subset
has a probability proportional to exp(the sum of its raw predictions). `theta` has one row, whose intercept is unused.
"""

import math

from berkson.reference import Matrix, Problem, Vector, make_zero_matrix, minimize_by_newton

# Of the subsets of one size: the log of their total weight, and the mean and covariance of their sums of features.
Moments = tuple[float, Vector, Matrix]


def list_strata(problem: Problem) -> list[list[int]]:
    rows_by_stratum: dict[int, list[int]] = {}
    for i, stratum in enumerate(problem.strata or ()):
        rows_by_stratum.setdefault(stratum, []).append(i)
    return list(rows_by_stratum.values())


def compute_raw_prediction(problem: Problem, theta: Matrix, i: int) -> float:
    total = problem.offsets[i][0]
    for j in range(len(problem.X[i])):
        total += theta[0][1 + j] * problem.X[i][j]
    return total


def add_row(without: Moments, smaller: Moments, raw_prediction: float, features: Vector) -> Moments:
    """Mix the subsets that omit a row with those that add it to a subset that is smaller by one."""
    log_with = smaller[0] + raw_prediction
    log_total = max(without[0], log_with) + math.log1p(math.exp(-abs(without[0] - log_with)))
    p, q = math.exp(log_with - log_total), math.exp(without[0] - log_total)
    mean, difference, covariance = [], [], make_zero_matrix(len(features), len(features))
    for a in range(len(features)):
        difference.append(smaller[1][a] + features[a] - without[1][a])
        mean.append(without[1][a] + p * difference[a])
    for a in range(len(features)):
        for b in range(len(features)):
            covariance[a][b] = q * without[2][a][b] + p * smaller[2][a][b] + p * q * difference[a] * difference[b]
    return log_total, mean, covariance


def compute_moments(raw_predictions: Vector, features: Matrix, size: int) -> Moments:
    """The moments of the subsets of `size` rows, by adding one row at a time (Gail, Lubin and Rubinstein 1981)."""
    width = len(features[0]) if features else 0
    by_size = [
        (-math.inf if count else 0.0, [0.0] * width, make_zero_matrix(width, width)) for count in range(size + 1)
    ]
    for i in range(len(raw_predictions)):
        for count in range(min(i + 1, size), 0, -1):
            by_size[count] = add_row(by_size[count], by_size[count - 1], raw_predictions[i], features[i])
    return by_size[size]


def compute_log_total(raw_predictions: Vector, size: int) -> float:
    return compute_moments(raw_predictions, make_zero_matrix(len(raw_predictions), 0), size)[0]


def compute_objective(problem: Problem, theta: Matrix) -> float:
    total = 0.0
    for rows in list_strata(problem):
        raw_predictions = [compute_raw_prediction(problem, theta, i) for i in rows]
        events = [value for i, value in zip(rows, raw_predictions, strict=True) if problem.y[i]]
        total += problem.weights[rows[0]] * (compute_log_total(raw_predictions, len(events)) - sum(events))
    for j in range(len(problem.l2)):
        total += problem.l2[j] / 2 * theta[0][1 + j] ** 2 + problem.l1[j] * abs(theta[0][1 + j])
    return total


def compute_derivatives(problem: Problem, theta: Matrix) -> tuple[Vector, Matrix]:
    """The gradient is the subsets' mean sum of features minus the events' sum, and the Hessian is their covariance."""
    size = len(theta[0])
    gradient, hessian = [0.0] * size, make_zero_matrix(size, size)
    for rows in list_strata(problem):
        # Differences from the first row make a column that is constant in the stratum exactly 0.
        features = [
            [0.0, *(x - first for x, first in zip(problem.X[i], problem.X[rows[0]], strict=True))] for i in rows
        ]
        events = [row for i, row in zip(rows, features, strict=True) if problem.y[i]]
        raw_predictions = [compute_raw_prediction(problem, theta, i) for i in rows]
        _, mean, covariance = compute_moments(raw_predictions, features, len(events))
        for a in range(size):
            gradient[a] += problem.weights[rows[0]] * (mean[a] - sum(row[a] for row in events))
            for b in range(size):
                hessian[a][b] += problem.weights[rows[0]] * covariance[a][b]
    for j in range(len(problem.l2)):
        gradient[1 + j] += problem.l2[j] * theta[0][1 + j]
        hessian[1 + j][1 + j] += problem.l2[j]
    return gradient, hessian


def compute_all_probabilities(problem: Problem, theta: Matrix) -> Matrix:
    """Each row's class probabilities if its stratum has one event: a softmax over the stratum."""
    probabilities = make_zero_matrix(len(problem.X), 2)
    for rows in list_strata(problem):
        raw_predictions = [compute_raw_prediction(problem, theta, i) for i in rows]
        log_total = compute_log_total(raw_predictions, 1)
        for i, raw_prediction in zip(rows, raw_predictions, strict=True):
            probabilities[i] = [-math.expm1(raw_prediction - log_total), math.exp(raw_prediction - log_total)]
    return probabilities


def find_optimum(problem: Problem) -> Matrix:
    return minimize_by_newton(
        problem, make_zero_matrix(1, 1 + len(problem.X[0])), compute_objective, compute_derivatives
    )
