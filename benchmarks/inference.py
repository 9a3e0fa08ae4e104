"""Standard errors against statsmodels, Firth's method against firthmodels, and metrics against scikit-learn."""

import warnings
from functools import partial

import numpy as np

import berkson
from benchmarks import problems
from benchmarks.timing import Table, check_installed, measure_best_time
from berkson.inference.distributions import Z_95
from berkson.inference.metrics import compute_metrics


def compare_calls(table, task, run_berkson, baseline, run_baseline):
    """The baseline gets the better of one BLAS thread and all of them."""
    from threadpoolctl import threadpool_limits

    berkson_seconds = measure_best_time(run_berkson, 0.4)
    with threadpool_limits(1):
        one_thread = measure_best_time(run_baseline, 0.4, min_repetitions=2)
    table.add_row(
        task, berkson_seconds, baseline, min(one_thread, measure_best_time(run_baseline, 0.4, min_repetitions=2))
    )


def fit_and_summarize(X, y, **options):
    return berkson.summarize(berkson.LogisticRegression(alpha=0).fit(X, y), X, y, **options)


def time_standard_errors(table, rows, columns, classes=2, variants=False):
    import statsmodels.api as sm

    X, y = problems.make_dense(rows, columns, classes)
    Z, clusters = sm.add_constant(X), np.random.default_rng(0).integers(rows // 20, size=rows)
    baseline = sm.Logit if classes == 2 else sm.MNLogit

    def run_baseline(**options):
        return baseline(y, Z).fit(disp=0, **options)

    tasks = {"standard errors": (lambda: fit_and_summarize(X, y).std_error, lambda: run_baseline().bse)}
    if variants:
        tasks |= {
            "robust errors": (
                lambda: fit_and_summarize(X, y, cov="robust").std_error,
                lambda: run_baseline(cov_type="HC0").bse,
            ),
            "clustered errors": (
                lambda: fit_and_summarize(X, y, clusters=clusters).std_error,
                lambda: run_baseline(cov_type="cluster", cov_kwds={"groups": clusters}).bse,
            ),
        }
    if variants and rows <= 10_000:  # beyond this the baseline takes many seconds
        tasks |= {
            "marginal effects": (
                lambda: fit_and_summarize(X, y).marginal_effects().std_error,
                lambda: run_baseline().get_margeff().margeff_se,
            ),
            "the printed table": (lambda: str(fit_and_summarize(X, y)), lambda: str(run_baseline().summary())),
        }
    for name, (run_berkson, baselines) in tasks.items():
        shape = f"{rows:,} x {columns}" + f", {classes} classes" * (classes > 2)
        compare_calls(table, f"Fit with {name}, {shape}", run_berkson, f"statsmodels {baseline.__name__}", baselines)


def time_table_fits(table, rows):
    """Both libraries start from a data frame of 10 columns."""
    import pandas as pd
    import statsmodels.api as sm

    X, y = problems.make_dense(rows, 10)
    random, features = np.random.default_rng(0), [f"x{index}" for index in range(10)]
    clusters, trials = random.integers(rows // 10, size=rows), random.integers(5, 30, rows)
    frame = pd.DataFrame(X, columns=features).assign(
        y=y, cluster=clusters, stratum=clusters % 5, weight=random.uniform(1, 3, rows), trials=trials
    )
    frame["events"] = random.binomial(trials, 1 / (1 + np.exp(-X[:, 0])))

    def fit_glm(target, weights=None, **options):
        design = sm.add_constant(frame[features])
        return sm.GLM(target, design, sm.families.Binomial(), var_weights=weights).fit(**options)

    def test_goodness_of_fit():
        result = fit_glm(np.column_stack([frame.events, frame.trials - frame.events]))
        return result.bse, result.deviance, result.pearson_chi2, result.llf

    def fit_survey():
        """statsmodels has no survey strata, so it computes only the weighted, clustered errors."""
        with warnings.catch_warnings(action="ignore"):
            return fit_glm(frame.y, frame.weight, cov_type="cluster", cov_kwds={"groups": frame.cluster}).bse

    fit = partial(berkson.fit, frame, features=features)
    tasks = {
        "trials and goodness of fit": (partial(fit, "events", trials="trials"), test_goodness_of_fit),
        "survey errors": (partial(fit, "y", weights="weight", cluster="cluster", survey_strata="stratum"), fit_survey),
    }
    for name, (run_berkson, run_baseline) in tasks.items():
        compare_calls(table, f"Fit with {name}, {rows:,} x 10", run_berkson, "statsmodels GLM", run_baseline)


def time_profile_intervals(table, rows, columns):
    """statsmodels has none, so the baseline finds each bound with SciPy, from warm-started fits with an offset."""
    import statsmodels.api as sm
    from scipy.optimize import root_scalar

    X, y = problems.make_dense(rows, columns)
    Z = sm.add_constant(X)

    def find_bound(fit, index, sign):
        others, start = np.delete(Z, index, 1), np.delete(fit.params, index)

        def compute_excess(value):
            restricted = sm.Logit(y, others, offset=value * Z[:, index]).fit(start, disp=0, skip_hessian=True)
            return np.sqrt(2 * (fit.llf - restricted.llf)) - Z_95

        first, second = fit.params[index] + sign * fit.bse[index] * np.array([Z_95, 1.01 * Z_95])
        return root_scalar(compute_excess, x0=first, x1=second, xtol=1e-4 * fit.bse[index]).root

    def run_baseline():
        fit = sm.Logit(y, Z).fit(disp=0)
        return [find_bound(fit, index, sign) for index in range(Z.shape[1]) for sign in (-1, 1)]

    task = f"Fit with profile intervals, {rows:,} x {columns}"
    run_berkson = partial(fit_and_summarize, X, y, interval="profile")
    compare_calls(table, task, run_berkson, "statsmodels Logit + SciPy", run_baseline)


def time_firth(table, rows, columns, separated=False):
    from firthmodels import FirthLogisticRegression

    X, y = problems.make_dense(rows, columns)
    if separated:
        X[:, 0] = y * (np.arange(rows) % 25 == 0)

    def run_berkson():
        return berkson.FirthClassifier().fit(X, y)

    def run_baseline():
        return FirthLogisticRegression(backend="numba").fit(X, y)

    shape = f"{rows:,} x {columns}" + ", separated" * separated
    compare_calls(table, f"Firth, {shape}", run_berkson, "firthmodels", run_baseline)
    compare_calls(
        table,
        f"Firth with profile intervals, {shape}",
        lambda: berkson.summarize(run_berkson(), X, y).interval,
        "firthmodels",
        lambda: run_baseline().conf_int(method="pl"),
    )


def time_metrics(table, rows):
    from sklearn import metrics as baseline

    random = np.random.default_rng(0)
    p = random.random(rows)
    y, probabilities = (random.random(rows) < p).astype(int), np.column_stack([1 - p, p])

    def run_baseline():
        return (
            baseline.log_loss(y, p),
            baseline.roc_auc_score(y, p),
            baseline.brier_score_loss(y, p),
            baseline.confusion_matrix(y, p >= 0.5),
        )

    compare_calls(
        table, f"Metrics, {rows:,} rows", lambda: compute_metrics(y, probabilities), "scikit-learn", run_baseline
    )


def main():
    table = Table("Statistics")
    if check_installed("statsmodels"):
        time_standard_errors(table, 1_000, 10, variants=True)
        time_standard_errors(table, 400_000, 30, variants=True)
        time_standard_errors(table, 10_000, 20, classes=4)
        time_table_fits(table, 500)
        time_table_fits(table, 100_000)
        time_profile_intervals(table, 500, 10)
        time_profile_intervals(table, 20_000, 10)
    if check_installed("firthmodels", "numba"):
        time_firth(table, 1_000, 10)
        time_firth(table, 1_000, 10, separated=True)
        time_firth(table, 100_000, 20)
    if check_installed("sklearn"):
        time_metrics(table, 1_000_000)
    table.print_summary()
