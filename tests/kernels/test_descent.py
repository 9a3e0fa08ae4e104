"""Gradient descent: published examples, and each iteration against the reference."""

from itertools import islice

import numpy as np
import pytest
from kernels.problems import DENSE_LAYOUTS, Problem, assert_close

from berkson import BatchGDClassifier, ConvergenceWarning, DivergenceWarning, StochasticGDClassifier, reference
from berkson.kernels import extension

pytestmark = pytest.mark.usefixtures("extension")

# From Jason Brownlee's tutorial on logistic regression by stochastic gradient descent.
TEN_ROWS = np.array([
    [2.7810836, 2.550537003, 0], [1.465489372, 2.362125076, 0], [3.396561688, 4.400293529, 0],
    [1.38807019, 1.850220317, 0], [3.06407232, 3.005305973, 0], [7.627531214, 2.759262235, 1],
    [5.332441248, 2.088626775, 1], [6.922596716, 1.77106367, 1], [8.675418651, -0.242068655, 1],
    [7.673756466, 3.508563011, 1],
])  # fmt: skip
SHAPES = [(2, 1, 2), (7, 3, 3), (33, 8, 2), (65, 17, 2), (131, 5, 9)]


@pytest.fixture
def exams(public_data):
    """The exam scores of Andrew Ng's machine learning class."""
    table = np.loadtxt(public_data / "logistic_regression_data.txt", delimiter=",")
    return table[:, :2], table[:, 2]


def test_batch_example_warns_that_it_has_not_converged(exams):
    with pytest.warns(ConvergenceWarning, match="short of the optimum"):
        costs = BatchGDClassifier(learning_rate=0.001, max_iter=4000).fit(*exams).cost_history_
    assert len(costs) == 4001
    assert costs[[0, -1]] == pytest.approx([0.69314718056, 0.409267746815], abs=1e-12)


def test_batch_descent_converges_with_defaults(exams):
    model = BatchGDClassifier().fit(*exams)
    assert model.converged_
    assert model.cost_history_[-1] == pytest.approx(0.203497701589, abs=1e-11)


def test_stochastic_example():
    X, y = TEN_ROWS[:, :2], TEN_ROWS[:, 2]
    parameters = {"learning_rate": 0.3, "max_iter": 10, "loss": "brier", "shuffle": False, "standardize": False}
    model = StochasticGDClassifier(**parameters, tol=None).fit(X, y)
    assert [*model.intercept_, *model.coef_[0]] == pytest.approx([-0.406605464, 0.852573316, -1.104746259], abs=1e-9)
    assert model.score(X, y) == 1


def check_against_reference(model, problem, run_reference):
    """`run_reference` repeats the fitted model's iterations. Every layout of X must match it."""
    X, weights, n_columns = problem.X.tolist(), problem.weights.tolist(), problem.X.shape[1]
    Z, mean, scale = reference.scale_features(X, weights, model.fit_intercept) if model.standardize else (X, 0, 1)
    penalties = [model.alpha] * n_columns, [0] * n_columns
    reference_problem = reference.Problem(
        Z, problem.labels.tolist(), weights, problem.offset.tolist(), *penalties, model.fit_intercept
    )
    theta = None
    for convert in DENSE_LAYOUTS.values():
        model.fit(convert(problem.X), problem.labels, problem.weights, problem.offset)
        theta = theta or run_reference(reference_problem)
        assert_close(np.column_stack([model.intercept_ + (model.coef_ * mean).sum(axis=1), model.coef_ * scale]), theta)
        assert_close(model.cost_history_[-1], reference.cost(reference_problem, theta))


OPTIONS = [{}, {"alpha": 3.0, "standardize": False}, {"alpha": 0.5, "fit_intercept": False}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("rate", [0.05, "auto"])
def test_batch_steps(options, rate):
    model = BatchGDClassifier(learning_rate=rate, max_iter=4, tol=None, **options)
    for shape in SHAPES:
        problem = Problem.generate_random(*shape)
        check_against_reference(
            model, problem, lambda reference_problem: reference.batch_descent(reference_problem, model.learning_rates_)
        )
        assert len(model.learning_rates_) == 4


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(("loss", "shuffle"), [("log", True), ("log", False), ("brier", True)])
def test_stochastic_steps(options, loss, shuffle):
    model = StochasticGDClassifier(learning_rate=0.002, max_iter=2, tol=None, loss=loss, shuffle=shuffle, **options)

    def run_reference(reference_problem):
        epochs = [
            (0.002, order.tolist())
            for order in islice(extension.generate_row_orders(len(reference_problem.X), shuffle, 0), 2)
        ]
        return reference.stochastic_descent(reference_problem, epochs, loss == "brier")

    for shape in SHAPES:
        if loss == "log" or shape[2] == 2:
            check_against_reference(model, Problem.generate_random(*shape), run_reference)


def test_shuffles_are_uniform():
    _, counts = np.unique(list(islice(extension.generate_row_orders(4, True, 0), 12_000)), axis=0, return_counts=True)
    assert len(counts) == 24
    assert counts == pytest.approx(500, abs=100)


@pytest.mark.parametrize("estimator_class", [BatchGDClassifier, StochasticGDClassifier])
@pytest.mark.parametrize("rate", [1e3, 1e300])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_too_large_a_rate_warns_and_does_not_overflow(estimator_class, rate, n_classes):
    problem = Problem.generate_random(65, 9, n_classes)
    with pytest.warns(DivergenceWarning):
        model = estimator_class(learning_rate=rate, max_iter=20, alpha=1.0).fit(problem.X, problem.labels)
    assert np.isfinite(model.coef_).all()
    assert np.isfinite(model.cost_history_).all()
