"""Newton's method with each Hessian approximation, and the factorizations that it uses."""

import numpy as np
import pytest
from kernels.problems import Problem, assert_close

from berkson import reference
from berkson.solvers.newton import CONVERGED, NewtonStatus

SHAPES = [(9, 1, 2), (41, 7, 2), (67, 9, 3), (131, 34, 2), (203, 14, 5), (301, 141, 2)]
APPROXIMATIONS = {
    "full": lambda extension, objective: extension.CholeskyLbfgs(objective, 12, True),
    "blocks": lambda extension, objective: extension.CholeskyLbfgs(objective, 12, False),
    "diagonal": lambda extension, objective: extension.DiagonalLbfgs(objective, 12),
    "proximal": lambda extension, objective: extension.ProximalNewton(objective),
}


def make_solver(extension, block, approximation, ridge, lasso=0.0, start=None, fixed=None):
    block.compute_column_statistics(True)
    objective = extension.Objective(block, True, False)
    objective.set_penalty(ridge, lasso, fixed=fixed)
    newton = extension.NewtonSolver(objective, start)
    newton.set_approximation(APPROXIMATIONS[approximation](extension, objective), np.inf, block.n_rows, 0, 4)
    return newton


def compute_kkt_violation(problem, center, theta, ridge, lasso=0.0):
    """Return the largest entry of the minimum-norm subgradient, which is 0 only at the optimum."""
    is_penalized = np.arange(theta.shape[1]) > 0
    gradient, l1 = (
        problem.compute_loss_gradient(problem.make_design(center), theta)[1] + ridge * is_penalized * theta,
        lasso * is_penalized,
    )
    return np.abs(np.where(theta != 0, gradient + l1 * np.sign(theta), gradient - gradient.clip(-l1, l1))).max()


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_one_step_solves_the_newton_system(extension, shape):
    problem = Problem.generate_random(*shape)
    block, start = problem.make_block(extension), 0.1 * problem.make_theta()
    start -= start.mean(axis=0) * (len(start) > 1)
    newton = make_solver(extension, block, "full", 30.0, start=start)
    newton.minimize_objective(1e-14, 1)
    Z, ridge = problem.make_design(block.statistics.center), 30.0 * (np.indices(start.shape)[1] > 0)
    hessian = problem.compute_hessian(Z, start) + np.diag(ridge.ravel())
    gradient = problem.compute_loss_gradient(Z, start)[1] + ridge * start
    assert_close((start - newton.theta).ravel(), np.linalg.lstsq(hessian, gradient.ravel(), rcond=1e-12)[0], 1e-10)


@pytest.mark.parametrize("layout", ["C", "Fortran", "sparse"])
@pytest.mark.parametrize(
    ("approximation", "lasso"), [("full", 0), ("blocks", 0), ("diagonal", 0), ("diagonal", 4), ("proximal", 4)]
)
def test_every_approximation_reaches_the_optimum(extension, layout, approximation, lasso):
    for shape in SHAPES:
        problem = Problem.generate_random(*shape)
        block = problem.make_block(extension, layout)
        newton = make_solver(extension, block, approximation, 2.0, lasso)
        assert newton.minimize_objective(1e-15, 5000) == CONVERGED
        assert (
            compute_kkt_violation(problem, block.statistics.center, newton.theta, 2.0, lasso)
            < 1e-7 * block.total_weight
        )


@pytest.mark.parametrize(("n_classes", "approximation", "lasso"), [(2, "full", 0), (3, "full", 0), (2, "proximal", 6)])
def test_newton_agrees_with_the_reference(extension, n_classes, approximation, lasso):
    problem = Problem.generate_random(53, 5, n_classes)
    block = problem.make_block(extension)
    newton = make_solver(extension, block, approximation, 0.5, lasso)
    newton.minimize_objective(1e-12, 100, use_exact_final_step=True)
    coef, intercept = block.unpack_theta(newton.theta)
    lists = [part.tolist() for part in (problem.X, problem.labels, problem.weights, problem.offset)]
    expected = np.array(reference.newton(reference.Problem(*lists, [0.5] * 5, [lasso] * 5)))
    expected[:, 0] -= expected[:, 0].mean() * (n_classes > 2)
    assert_close(np.column_stack([intercept, coef]), expected, 1e-8)
    assert (coef == 0).any() == bool(lasso)


@pytest.mark.parametrize(("approximation", "lasso"), [("full", 0), ("blocks", 0), ("diagonal", 4), ("proximal", 4)])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_fixing_columns_is_equivalent_to_removing_them(extension, approximation, lasso, n_classes):
    problem, fixed = Problem.generate_random(67, 5, n_classes), np.array([False, True, False, False, True])
    block = problem.make_block(extension)
    newton = make_solver(extension, block, approximation, 2.0, lasso, fixed=fixed)
    assert newton.minimize_objective(1e-15, 5000) == CONVERGED
    coef, intercept = block.unpack_theta(newton.theta)
    assert not coef[:, fixed].any()
    reduced = Problem(problem.X[:, ~fixed], problem.labels, n_classes, problem.weights, problem.offset)
    assert (
        compute_kkt_violation(reduced, 0, np.column_stack([intercept, coef[:, ~fixed]]), 2.0, lasso)
        < 1e-7 * block.total_weight
    )


@pytest.mark.parametrize("degeneracy", ["collinear", "separated"])
def test_degeneracy_check_detects_a_missing_optimum(extension, degeneracy):
    problem = Problem.generate_random(41, 3, 2)
    assert (
        make_solver(extension, problem.make_block(extension), "full", 0).minimize_objective(1e-9, 200, True, True)
        == CONVERGED
    )
    problem.X[:, 2] = (
        problem.X[:, 0] - problem.X[:, 1] if degeneracy == "collinear" else problem.labels * (problem.X[:, 2] > 1)
    )
    assert (
        make_solver(extension, problem.make_block(extension), "full", 0).minimize_objective(1e-9, 200, True, True)
        == NewtonStatus.POSSIBLY_DEGENERATE
    )


@pytest.mark.parametrize("layout", ["C", "Fortran", "sparse"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_groups_are_fitted_independently(extension, layout, n_classes):
    full, starts = Problem.generate_random(700, 9, n_classes), np.array([0, 0, 1, 38, 101, 700], np.int64)
    block = full.make_block(extension, layout)
    coefs, intercepts = np.zeros((5, block.raw_output_count, 9)), np.zeros((5, block.raw_output_count))
    statuses = np.zeros(5, np.int32)
    make_solver(extension, block, "full", 1.0).fit_groups(starts, 1e-12, 100, False, coefs, intercepts, statuses)
    assert statuses.tolist() == [NewtonStatus.INVALID_GROUP] * 2 + [CONVERGED] * 3
    for group in (2, 3, 4):
        rows = slice(*starts[group : group + 2])
        part = Problem(full.X[rows], full.labels[rows], n_classes, full.weights[rows], full.offset[rows])
        assert compute_kkt_violation(part, 0, np.column_stack([intercepts[group], coefs[group]]), 1.0) < 1e-8


@pytest.mark.parametrize("dimension", [0, 1, 2, 3, 7, 8, 9, 31, 33, 65, 163])
def test_factoring_and_inverting(extension, dimension):
    half = np.random.default_rng(dimension).normal(size=(dimension, 2 * dimension))
    matrix = half @ half.T
    assert_close(extension.symmetrize_matrix(np.triu(matrix)), matrix)
    assert_close(extension.invert_cholesky_factor(matrix), np.linalg.inv(np.linalg.cholesky(matrix)))
    assert_close(extension.invert_positive_definite(matrix), np.linalg.inv(matrix))


@pytest.mark.parametrize("matrix", [[[0.0]], [[np.nan]], [[1.0, 1], [1, 1]], [[1.0, 2], [2, 1]]])
def test_only_positive_definite_matrices_are_inverted(extension, matrix):
    assert extension.invert_positive_definite(np.array(matrix)) is None


def test_firth_correction_satisfies_the_secant_equation(extension):
    random = np.random.default_rng(0)
    step, change = random.normal(size=11), random.normal(0, 0.1, 11)
    assert_close(extension.update_firth_correction(np.eye(11), np.zeros((11, 11)), step, change) @ step, change)


@pytest.mark.parametrize("shape", [(5, 0), (9, 2), (127, 4), (129, 8), (301, 18)], ids=str)
def test_firths_objective(extension, shape):
    problem = Problem.generate_random(*shape, 2)
    Z, theta = problem.make_design(), problem.make_theta()
    parts = [
        [full[rows] for full in (Z, problem.labels, problem.row_weights, problem.offset)] for rows in np.s_[:3, 3:]
    ]
    value, gradient, penalty_gradient, information = extension.FirthRows(parts).evaluate_objective(theta)
    (loss, loss_gradient), hessian = problem.compute_loss_gradient(Z, theta), problem.compute_hessian(Z, theta)
    p = np.exp(problem.compute_log_probabilities(Z, theta)[:, 1])
    variances = (Z @ np.linalg.inv(hessian) * Z).sum(axis=1)
    leverage = problem.row_weights * p * (1 - p) * variances
    assert_close(value, loss - np.linalg.slogdet(hessian)[1] / 2)
    assert_close(penalty_gradient, (leverage * (p - 0.5)) @ Z)
    assert_close(gradient, loss_gradient[0] + penalty_gradient)
    assert_close(information, hessian)
    for layout in ("C", "Fortran", "sparse"):
        block = problem.make_block(extension, layout)
        assert_close(extension.compute_row_variances(block, extension.invert_cholesky_factor(hessian)), variances)
    if shape[1]:
        assert_close(extension.compute_sparse_row_variances(block, np.linalg.inv(hessian)), variances)
    assert_close(extension.CholeskyFactor(hessian).solve_system(gradient), np.linalg.solve(hessian, gradient))
