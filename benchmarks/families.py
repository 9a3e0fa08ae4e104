"""The ordinal, conditional, bounded and soft-label models, against their peers, and their scaling."""

import warnings
from functools import partial

import numpy as np

import berkson
from benchmarks.timing import Table, check_installed, measure_best_time

COLUMN_COUNT = 10


def make_latent(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, COLUMN_COUNT))
    return X, X @ rng.normal(0, 0.4, COLUMN_COUNT), rng


def make_ratings(n_rows):
    X, latent, rng = make_latent(n_rows)
    return X, np.digitize(latent + rng.logistic(size=n_rows), [-2, -0.5, 0.5, 2])


def make_strata(stratum_count, size, event_count=1):
    X, latent, rng = make_latent(stratum_count * size)
    ranks = (latent + rng.gumbel(size=len(X))).reshape(-1, size).argsort(axis=1).argsort(axis=1)
    return X, (ranks >= size - event_count).ravel().astype(int), np.arange(stratum_count).repeat(size)


def fit_ordinal(X, y):
    return berkson.summarize(berkson.OrdinalLogisticRegression(alpha=0).fit(X, y), X, y)


def fit_conditional(X, y, strata):
    return berkson.summarize(berkson.ConditionalLogisticRegression(alpha=0).fit(X, y, strata), X, y, strata=strata)


def fit_ordered_model(X, y, method):
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    return OrderedModel(y, X, distr="logit").fit(method=method, maxiter=500, disp=False)


def fit_conditional_logit(X, y, strata):
    from statsmodels.discrete.conditional_models import ConditionalLogit

    return ConditionalLogit(y, X, groups=strata).fit(disp=False)


def fit_xlogit(X, y, strata):
    from xlogit import MultinomialLogit

    names, alternatives = [f"x{j}" for j in range(X.shape[1])], np.arange(len(y)) - np.searchsorted(strata, strata)
    MultinomialLogit().fit(X, y, varnames=names, alts=alternatives, ids=strata, verbose=0)


def compare_fits(table, task, fit, fit_and_summarize, baselines):
    times = {name: measure_best_time(call, 0, 2) for name, call in baselines.items()}
    fastest = min(times, key=times.get, default="none installed")
    for suffix, call in (("", fit), (", with standard errors", fit_and_summarize)):
        table.add_row(task + suffix, measure_best_time(call, 0.3), fastest, times.get(fastest))


def compare_soft_labels():
    table = Table("Soft labels and trials, against hard labels on the same X")
    for n_rows, n_columns, n_classes in ((1000, 10, 2), (200_000, 30, 2), (20_000, 64, 10)):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(n_rows, n_columns))
        logits = X @ rng.normal(size=(n_columns, n_classes)) / np.sqrt(n_columns) + rng.normal(size=(n_rows, n_classes))
        y, probabilities = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), np.exp(logits)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        model, shape = berkson.LogisticRegression(), f"{n_rows:,} x {n_columns}, {n_classes} classes"
        fit_soft = partial(model.fit_proba, X, probabilities if n_classes > 2 else probabilities[:, 1].copy())
        table.compare_calls(f"fit_proba, {shape}", fit_soft, {"fit": partial(model.fit, X, y)}, 0.5)
        if n_classes == 2:
            columns, trials = {f"x{j}": column.copy() for j, column in enumerate(X.T)}, rng.integers(1, 20, n_rows)
            grouped = columns | {"n": trials, "y": rng.binomial(trials, probabilities[:, 1])}
            baselines = {"0/1 target": partial(berkson.fit, columns | {"y": y}, "y")}
            table.compare_calls(f"trials, {shape}", partial(berkson.fit, grouped, "y", trials="n"), baselines, 0.5)


def compare_bounds():
    """glum gets the loosest of its tolerances at which its objective is within 1e-8 of berkson's."""
    from glum import GeneralizedLinearRegressor
    from scipy.sparse import random_array

    table, rng = Table("Non-negative coefficients, alpha 1"), np.random.default_rng(0)
    for shape, density in (((1000, 10), 1), ((100_000, 50), 1), ((10_000, 500), 1), ((50_000, 2000), 0.01)):
        X = rng.normal(size=shape) if density == 1 else random_array(shape, density=density, format="csr", rng=rng)
        y = 1 * (X @ rng.normal(size=shape[1]) * 2 / np.sqrt(shape[1] * density) + rng.logistic(size=shape[0]) > 0)

        def compute_objective(model, X=X, y=y):
            coef = model.fit(X, y).coef_.ravel()
            return np.logaddexp(0, (1 - 2 * y) * (X @ coef + model.intercept_)).sum() + coef @ coef / 2

        model = berkson.LogisticRegression(lower_bounds=0)
        options = {"family": "binomial", "alpha": 1 / len(y), "l1_ratio": 0, "lower_bounds": np.zeros(shape[1])}
        peers = (GeneralizedLinearRegressor(**options, gradient_tol=10.0**-power) for power in range(2, 12))
        peer = next(peer for peer in peers if compute_objective(peer) < compute_objective(model) * (1 + 1e-8))
        task = f"{shape[0]:,} x {shape[1]:,}" + ", sparse" * (density < 1)
        table.compare_calls(task, partial(model.fit, X, y), {"glum": partial(peer.fit, X, y)}, 0.5)


def main():
    warnings.simplefilter("ignore")
    compare_soft_labels()
    if check_installed("glum"):
        compare_bounds()
    table, has_statsmodels = Table("Ordinal and conditional models"), check_installed("statsmodels")
    for n_rows in (1000, 20_000):
        rows = make_ratings(n_rows)
        methods = ("bfgs", "lbfgs") if has_statsmodels else ()
        baselines = {f"OrderedModel, {method}": partial(fit_ordered_model, *rows, method) for method in methods}
        fit = partial(berkson.OrdinalLogisticRegression(alpha=0).fit, *rows)
        compare_fits(table, f"ordinal, {n_rows:,} x 10, 5 classes", fit, partial(fit_ordinal, *rows), baselines)

    rows, conditional = make_strata(20_000, 4), berkson.ConditionalLogisticRegression(alpha=0)
    baselines = {"xlogit": partial(fit_xlogit, *rows)} if check_installed("xlogit") else {}
    if has_statsmodels and not baselines:  # it is far slower than xlogit
        baselines["ConditionalLogit"] = partial(fit_conditional_logit, *rows)
    task = "conditional, 20,000 strata of 4 x 10"
    compare_fits(table, task, partial(conditional.fit, *rows), partial(fit_conditional, *rows), baselines)

    scaling = Table("Ten times the rows")
    for task, fit, make_rows in (
        ("ordinal, 200,000 rows", berkson.OrdinalLogisticRegression(alpha=0).fit, lambda k: make_ratings(20_000 * k)),
        ("200,000 strata of 4", conditional.fit, lambda k: make_strata(20_000 * k, 4)),
        ("200 strata of 500, with 250 events", conditional.fit, lambda k: make_strata(20 * k, 500, 250)),
        ("20 strata of 5,000, with 2,500 events", conditional.fit, lambda k: make_strata(20, 500 * k, 250 * k)),
    ):
        small, large = (measure_best_time(partial(fit, *make_rows(factor)), 0.3) for factor in (1, 10))
        scaling.add_row(task, large, "ten times a tenth of the rows", 10 * small)
