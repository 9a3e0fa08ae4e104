"""Proportional odds, in plain Python loops.

`theta` has one row: an intercept, a coefficient for each column, and a shift for each cutpoint after the first. The
log odds that the class is above k are the raw prediction plus shift k, where shift 0 is 0.
"""

import math

from berkson.reference import Matrix, Problem, Vector, make_zero_matrix, minimize_by_newton


def compute_sigmoid(logit: float) -> float:
    return math.exp(min(logit, 0)) / (1 + math.exp(-abs(logit)))


def make_design_row(theta: Matrix, row: Vector, k: int) -> Vector:
    """The derivative by theta of the log odds that the class is above k."""
    design_row = [1.0, *row]
    for cutpoint in range(1, len(theta[0]) - len(row)):
        design_row.append(float(cutpoint == k))
    return design_row


def compute_logit(theta: Matrix, row: Vector, offset: Vector, k: int) -> float:
    """The log odds that the class is above k. Every class is above -1, and none is above the last."""
    if not 0 <= k < len(theta[0]) - len(row):
        return math.inf if k < 0 else -math.inf
    logit, design_row = offset[0], make_design_row(theta, row, k)
    for a in range(len(design_row)):
        logit += theta[0][a] * design_row[a]
    return logit


def compute_probability(theta: Matrix, row: Vector, offset: Vector, k: int) -> float:
    lower, upper = compute_logit(theta, row, offset, k - 1), compute_logit(theta, row, offset, k)
    if lower + upper > 0:  # both sigmoids are near 1, so subtract their complements
        return compute_sigmoid(-upper) - compute_sigmoid(-lower)
    return compute_sigmoid(lower) - compute_sigmoid(upper)


def compute_objective(problem: Problem, theta: Matrix) -> float:
    total = 0.0
    for i in range(len(problem.X)):
        probability = compute_probability(theta, problem.X[i], problem.offsets[i], problem.y[i])
        total -= problem.weights[i] * (math.log(probability) if probability > 0 else -math.inf)
    for j in range(len(problem.l2)):
        total += problem.l2[j] / 2 * theta[0][1 + j] ** 2 + problem.l1[j] * abs(theta[0][1 + j])
    return total


def compute_derivatives(problem: Problem, theta: Matrix) -> tuple[Vector, Matrix]:
    """For the loss -log P, the gradient is -P' / P, and the Hessian is (P' / P)^2 - P'' / P."""
    size = len(theta[0])
    gradient, hessian = [0.0] * size, make_zero_matrix(size, size)
    for i in range(len(problem.X)):
        row, offset, label, weight = problem.X[i], problem.offsets[i], problem.y[i], problem.weights[i]
        probability, score = compute_probability(theta, row, offset, label), [0.0] * size
        for k, sign in ((label - 1, 1), (label, -1)):
            logit, design_row = compute_logit(theta, row, offset, k), make_design_row(theta, row, k)
            first = sign * compute_sigmoid(logit) * compute_sigmoid(-logit) / probability
            second = first * (1 - 2 * compute_sigmoid(logit))
            for a in range(size):
                score[a] += first * design_row[a]
                for b in range(size):
                    hessian[a][b] -= weight * second * design_row[a] * design_row[b]
        for a in range(size):
            gradient[a] -= weight * score[a]
            for b in range(size):
                hessian[a][b] += weight * score[a] * score[b]
    for j in range(len(problem.l2)):
        gradient[1 + j] += problem.l2[j] * theta[0][1 + j]
        hessian[1 + j][1 + j] += problem.l2[j]
    return gradient, hessian


def compute_all_probabilities(problem: Problem, theta: Matrix) -> Matrix:
    probabilities = make_zero_matrix(len(problem.X), max(problem.y) + 1)
    for i in range(len(problem.X)):
        for k in range(len(probabilities[i])):
            probabilities[i][k] = compute_probability(theta, problem.X[i], problem.offsets[i], k)
    return probabilities


def find_optimum(problem: Problem) -> Matrix:
    start = [0.0] * (1 + len(problem.X[0]))
    for k in range(1, max(problem.y)):  # the shifts must descend, or a probability would be negative
        start.append(-k / max(problem.y))
    return minimize_by_newton(problem, [start], compute_objective, compute_derivatives)
