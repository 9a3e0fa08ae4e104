"""Logistic regression in plain Python loops, to be read from top to bottom. It is slow, and shares no other code.

`X` is a list of rows, and `y` a list of class numbers from 0. The coefficients `theta` are a matrix whose rows
each hold an intercept and a coefficient for every column, and give a sample one raw prediction (linear predictor). Two
classes need one such row, for the log odds of class 1; more classes have one each.

The modules `ordinal` and `conditional` continue with those two models.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

Vector = list[float]
Matrix = list[list[float]]


@dataclass
class Problem:
    """Minimize the weighted sum of the rows' losses, plus `l2[j] / 2 * b^2 + l1[j] * |b|` for each b of column j."""

    X: Matrix
    y: list[int]
    weights: Vector  # one for each row, above zero
    offsets: Matrix  # for each row, a number to add to each of its raw predictions
    l2: Vector
    l1: Vector
    fit_intercept: bool = True
    strata: list[int] | None = None  # of each row, for `conditional`
    bounds: list[tuple[float, float]] | None = None  # the lowest and highest coefficient of each column


def plain_problem(X: Matrix, y: list[int]) -> Problem:
    """A problem with equal weights, no offsets and no penalty."""
    raw_output_count = 1 if max(y) == 1 else max(y) + 1
    return Problem(
        X, y, [1.0] * len(X), make_zero_matrix(len(X), raw_output_count), [0.0] * len(X[0]), [0.0] * len(X[0])
    )


def make_zero_matrix(n_rows: int, n_columns: int) -> Matrix:
    matrix = []
    for _ in range(n_rows):
        matrix.append([0.0] * n_columns)
    return matrix


def make_zero_theta(problem: Problem) -> Matrix:
    return make_zero_matrix(len(problem.offsets[0]), 1 + len(problem.X[0]))


# Scaling. Gradient descent has one step size for all columns, so it works best when they have the same variance.


def scale_features(X: Matrix, weights: Vector, center: bool = True) -> tuple[Matrix, Vector, Vector]:
    """The columns as (x - mean) / standard deviation, then the means and the standard deviations."""
    scaled, means, scales = make_zero_matrix(len(X), len(X[0])), [], []
    total_weight = sum(weights)
    for j in range(len(X[0])):
        total = 0.0
        for i in range(len(X)):
            total += weights[i] * (X[i][j] - X[0][j])  # measured from the first value, a constant sums to exactly 0
        mean = X[0][j] + total / total_weight
        squares = 0.0
        for i in range(len(X)):
            squares += weights[i] * (X[i][j] - mean) ** 2
        means.append(mean if center else 0.0)
        scales.append(math.sqrt(squares / total_weight) or 1.0)
        for i in range(len(X)):
            scaled[i][j] = (X[i][j] - means[j]) / scales[j]
    return scaled, means, scales


# The model and its loss.


def compute_log_probabilities(theta: Matrix, row: Vector, offset: Vector | None = None) -> Vector:
    """Each class's probability is proportional to exp(raw prediction). Of two classes, the first has 0."""
    raw_predictions = [0.0] if len(theta) == 1 else []
    for k in range(len(theta)):
        raw_prediction = theta[k][0] + (offset[k] if offset else 0.0)
        for j in range(len(row)):
            raw_prediction += theta[k][1 + j] * row[j]
        raw_predictions.append(raw_prediction)
    # Subtracting the maximum keeps the exponentials from overflowing.
    max_index = raw_predictions.index(max(raw_predictions))
    other_sum = 0.0
    for k in range(len(raw_predictions)):
        if k != max_index:
            other_sum += math.exp(raw_predictions[k] - raw_predictions[max_index])
    logs = []
    for raw_prediction in raw_predictions:
        logs.append(raw_prediction - raw_predictions[max_index] - math.log1p(other_sum))
    return logs


def hypothesis(theta: Matrix, row: Vector, offset: Vector | None = None) -> Vector:
    """The probability of each class. For class 1 of two, this is the sigmoid 1 / (1 + exp(-raw_prediction))."""
    probabilities = []
    for log in compute_log_probabilities(theta, row, offset):
        probabilities.append(math.exp(log))
    return probabilities


def cost(problem: Problem, theta: Matrix) -> float:
    """The weighted mean of -log(the probability of the true class)."""
    total = 0.0
    for i in range(len(problem.X)):
        total -= problem.weights[i] * compute_log_probabilities(theta, problem.X[i], problem.offsets[i])[problem.y[i]]
    return total / sum(problem.weights)


def objective(problem: Problem, theta: Matrix) -> float:
    """The weighted sum of the rows' losses, plus the penalties."""
    total = cost(problem, theta) * sum(problem.weights)
    for theta_row in theta:
        for j in range(len(problem.l2)):
            total += problem.l2[j] / 2 * theta_row[1 + j] * theta_row[1 + j] + problem.l1[j] * abs(theta_row[1 + j])
    return total


# The gradient: how the objective changes with each coefficient.


def compute_pointwise_gradient(problem: Problem, theta: Matrix, i: int) -> Vector:
    """The derivative of row i's loss by each raw prediction: the probability, minus 1 for the true class."""
    pointwise_gradient = hypothesis(theta, problem.X[i], problem.offsets[i])
    pointwise_gradient[problem.y[i]] -= 1
    return pointwise_gradient[-len(theta) :]


def add_row_gradient(problem: Problem, total: Matrix, i: int, pointwise_gradient: Vector, multiplier: float) -> None:
    """The chain rule: a raw prediction's derivative by a coefficient is that column's value, or 1 for the intercept."""
    row = problem.X[i]
    for k in range(len(total)):
        if problem.fit_intercept:
            total[k][0] += multiplier * pointwise_gradient[k]
        for j in range(len(row)):
            total[k][1 + j] += multiplier * pointwise_gradient[k] * row[j]


def compute_l2_gradient(problem: Problem, theta: Matrix) -> Matrix:
    total = make_zero_theta(problem)
    for k in range(len(theta)):
        for j in range(len(problem.l2)):
            total[k][1 + j] = problem.l2[j] * theta[k][1 + j]
    return total


def gradient(problem: Problem, theta: Matrix) -> Matrix:
    """The gradient of the objective without the L1 penalty, which is not differentiable at zero."""
    total = compute_l2_gradient(problem, theta)
    for i in range(len(problem.X)):
        add_row_gradient(problem, total, i, compute_pointwise_gradient(problem, theta, i), problem.weights[i])
    return total


def add_scaled(theta: Matrix, direction: Matrix, step_size: float) -> Matrix:
    result = make_zero_matrix(len(theta), len(theta[0]))
    for k in range(len(theta)):
        for j in range(len(theta[k])):
            result[k][j] = theta[k][j] + step_size * direction[k][j]
    return result


# Gradient descent: start from zero, and repeatedly step against the gradient.


def batch_descent(problem: Problem, learning_rates: Iterable[float]) -> Matrix:
    """One step for each rate, and each step looks at every row."""
    theta = make_zero_theta(problem)
    for rate in learning_rates:
        theta = add_scaled(theta, gradient(problem, theta), -rate / sum(problem.weights))
    return theta


def stochastic_descent(problem: Problem, epochs: Iterable[tuple[float, list[int]]], brier: bool = False) -> Matrix:
    """One step for each row. An epoch is a learning rate, and the order in which to visit the rows.

    With `brier`, the loss of a two-class row is (y - p)^2 / 2.
    """
    theta = make_zero_theta(problem)
    mean_weight = sum(problem.weights) / len(problem.X)
    for rate, order in epochs:
        for i in order:
            pointwise_gradient = compute_pointwise_gradient(problem, theta, i)
            if brier:
                probabilities = hypothesis(theta, problem.X[i], problem.offsets[i])
                pointwise_gradient[0] *= probabilities[0] * probabilities[1]
            step = rate * problem.weights[i] / mean_weight
            theta = add_scaled(theta, compute_l2_gradient(problem, theta), -step / (mean_weight * len(problem.X)))
            add_row_gradient(problem, theta, i, pointwise_gradient, -step)
    return theta


# Newton's method: step to the minimum of the objective's local quadratic approximation.
# From here on, theta is flattened wherever a matrix acts on it.


def hessian(problem: Problem, theta: Matrix) -> Matrix:
    """How each entry of the gradient changes with each coefficient."""
    width = len(theta[0])
    total = make_zero_matrix(len(theta) * width, len(theta) * width)
    for i in range(len(problem.X)):
        row = [float(problem.fit_intercept), *problem.X[i]]
        p = hypothesis(theta, problem.X[i], problem.offsets[i])[-len(theta) :]
        for a in range(len(total)):
            k, hessian_row = a // width, total[a]
            for m in range(k + 1):
                weight = problem.weights[i] * p[k] * ((k == m) - p[m]) * row[a % width]
                for j in range(width if m < k else a % width + 1):
                    hessian_row[m * width + j] += weight * row[j]
    for a in range(len(total)):
        if a % width:
            total[a][a] += problem.l2[a % width - 1]
        for b in range(a):  # the matrix is symmetric, so only its lower half was summed
            total[b][a] = total[a][b]
    return total


def factor_cholesky(matrix: Matrix) -> Matrix:
    """The lower triangle L for which L L' = matrix. A column that the earlier ones explain is left at zero."""
    lower = make_zero_matrix(len(matrix), len(matrix))
    for a in range(len(matrix)):
        for b in range(a + 1):
            remainder = matrix[a][b]
            for c in range(b):
                remainder -= lower[a][c] * lower[b][c]
            if b < a and lower[b][b]:
                lower[a][b] = remainder / lower[b][b]
            elif b == a and remainder > 1e-12 * matrix[a][a]:  # a smaller pivot could be rounding error
                lower[a][a] = math.sqrt(remainder)
    return lower


def solve_cholesky(lower: Matrix, target: Vector) -> Vector:
    """The x for which L L' x = target, by forward and backward substitution."""
    x = list(target)
    for a in range(len(x)):
        for b in range(a):
            x[a] -= lower[a][b] * x[b]
        x[a] = x[a] / lower[a][a] if lower[a][a] else 0.0
    for a in reversed(range(len(x))):
        for b in range(a + 1, len(x)):
            x[a] -= lower[b][a] * x[b]
        x[a] = x[a] / lower[a][a] if lower[a][a] else 0.0
    return x


def clip_value(value: float, bounds: tuple[float, float]) -> float:
    return min(max(value, bounds[0]), bounds[1])


def find_proximal_step(
    hessian_matrix: Matrix, gradient_vector: Vector, start: Vector, l1: Vector, bounds: list[tuple[float, float]]
) -> Vector:
    """Decrease a quadratic plus an L1 penalty from `start`, within `bounds`, and return the negative of the step."""
    gradient_vector, point = list(gradient_vector), list(start)

    def set_coordinate(a: int, value: float) -> None:
        change, point[a] = value - point[a], value
        for b in range(len(point)):
            gradient_vector[b] += hessian_matrix[a][b] * change

    # One sweep of coordinate descent, with soft thresholding.
    for a in range(len(point)):
        if hessian_matrix[a][a] > 0:
            unpenalized = point[a] * hessian_matrix[a][a] - gradient_vector[a]
            value = math.copysign(max(abs(unpenalized) - l1[a], 0.0), unpenalized) / hessian_matrix[a][a]
            set_coordinate(a, clip_value(value, bounds[a]))

    # Repeating that converges slowly on correlated columns. So solve for the non-zero coefficients together, and
    # restart whenever one of them reaches zero or a bound. The next Newton iteration's sweep can release it.
    while True:
        active_hessian, negative_gradient = make_zero_matrix(len(point), len(point)), [0.0] * len(point)
        for a in range(len(point)):
            if (point[a] or not l1[a]) and bounds[a][0] < point[a] < bounds[a][1]:
                active_hessian[a] = list(hessian_matrix[a])
                active_hessian[a][a] *= 1 + 1e-11  # if it is singular, the penalty alone sets the direction
                negative_gradient[a] = -gradient_vector[a] - math.copysign(l1[a], point[a])
        step, step_size, blocking_index = solve_cholesky(factor_cholesky(active_hessian), negative_gradient), 1.0, None
        blocking_value = 0.0
        for a in range(len(point)):
            value = point[a] + step_size * step[a]
            clipped = clip_value(0.0 if l1[a] and point[a] * value < 0 else value, bounds[a])
            if step[a] and clipped != value:
                step_size, blocking_index, blocking_value = (clipped - point[a]) / step[a], a, clipped
        for a in range(len(point)):
            set_coordinate(a, blocking_value if a == blocking_index else point[a] + step_size * step[a])
        if blocking_index is None:
            break

    negative_step = []
    for a in range(len(point)):
        negative_step.append(start[a] - point[a])
    return negative_step


def flatten_matrix(rows: Matrix) -> Vector:
    vector = []
    for row in rows:
        vector.extend(row)
    return vector


def newton(
    problem: Problem,
    compute_value: Callable[[Problem, Matrix], float] = objective,
    compute_gradient: Callable[[Problem, Matrix], Matrix] = gradient,
    start: Matrix | None = None,
) -> Matrix:
    """The coefficients that minimize the objective. Scale the columns first, to keep rounding small."""

    def compute_derivatives(problem: Problem, theta: Matrix) -> tuple[Vector, Matrix]:
        return flatten_matrix(compute_gradient(problem, theta)), hessian(problem, theta)

    return minimize_by_newton(problem, start or make_zero_theta(problem), compute_value, compute_derivatives)


def minimize_by_newton(
    problem: Problem,
    theta: Matrix,
    compute_value: Callable[[Problem, Matrix], float],
    compute_derivatives: Callable[[Problem, Matrix], tuple[Vector, Matrix]],
) -> Matrix:
    width = len(theta[0])
    bounds = [(-math.inf, math.inf)] * width
    for j, column_bounds in enumerate(problem.bounds or []):
        bounds[1 + j], theta[0][1 + j] = column_bounds, clip_value(theta[0][1 + j], column_bounds)
    value = compute_value(problem, theta)
    l1 = [0.0, *problem.l1] + [0.0] * (width - 1 - len(problem.l1))  # only the columns' coefficients are penalized
    for _ in range(200):
        gradient_vector, hessian_matrix = compute_derivatives(problem, theta)
        if any(problem.l1) or problem.bounds:
            step = find_proximal_step(
                hessian_matrix, gradient_vector, flatten_matrix(theta), l1 * len(theta), bounds * len(theta)
            )
        else:
            step = solve_cholesky(factor_cholesky(hessian_matrix), gradient_vector)
        direction = []
        for k in range(len(theta)):
            direction.append(step[k * width : (k + 1) * width])

        # Far from the minimum the approximation is poor: halve the step until the objective does not increase.
        step_size, rounding = 1.0, 1e-14 * abs(value)
        while (trial_value := compute_value(problem, add_scaled(theta, direction, -step_size))) > value + rounding:
            step_size /= 2
        theta = add_scaled(theta, direction, -step_size)
        if value - trial_value <= rounding:
            break
        value = trial_value
    return theta


# Firth's correction, for two classes: add the log determinant of the information, which diverges with the coefficients.


def compute_firth_objective(problem: Problem, theta: Matrix) -> float:
    """The objective, minus half the log of the Hessian's determinant."""
    total = objective(problem, theta)
    lower, lower_at_zero = (
        factor_cholesky(hessian(problem, theta)),
        factor_cholesky(hessian(problem, make_zero_theta(problem))),
    )
    for a in range(len(lower)):
        if lower_at_zero[a][a]:  # a collinear column has no curvature anywhere, and does not count
            total -= math.log(lower[a][a]) if lower[a][a] else -math.inf
    return total


def compute_firth_gradient(problem: Problem, theta: Matrix) -> Matrix:
    total, lower = gradient(problem, theta), factor_cholesky(hessian(problem, theta))
    for i in range(len(problem.X)):
        row = [float(problem.fit_intercept), *problem.X[i]]
        p = hypothesis(theta, problem.X[i], problem.offsets[i])
        solved, leverage = solve_cholesky(lower, row), 0.0
        for j in range(len(row)):
            leverage += problem.weights[i] * p[0] * p[1] * row[j] * solved[j]
        add_row_gradient(problem, total, i, [p[1] - 0.5], leverage)
    return total


def firth(problem: Problem, start: Matrix | None = None) -> Matrix:
    """The coefficients that maximize Firth's penalized likelihood. It can have several maxima, so `start` matters."""
    return newton(problem, compute_firth_objective, compute_firth_gradient, start)
