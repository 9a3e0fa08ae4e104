"""What follows a fit, against statsmodels and marginaleffects; and how effects scale with levels and classes."""

from functools import partial

import numpy as np

import berkson
from benchmarks import problems
from benchmarks.inference import compare_calls
from benchmarks.timing import Table, check_installed, format_duration, measure_best_time, print_header, print_row

FORMULA = "y ~ age + I(age**2) + income + smoke * region"


def make_frame(row_count, level_count=3, class_count=2):
    import pandas as pd

    random = np.random.default_rng(0)
    age, income = random.uniform(20, 70, row_count), random.normal(size=row_count)
    smoke, region = random.integers(2, size=row_count), random.integers(level_count, size=row_count)
    latent = ((age - 45) / 20) ** 2 - income / 2 + smoke * (region % 2) + random.logistic(size=row_count)
    y = np.digitize(latent, np.quantile(latent, np.arange(1, class_count) / class_count))
    region = pd.Categorical.from_codes(region, [f"r{index:03}" for index in range(level_count)])
    return pd.DataFrame({"age": age, "income": income, "smoke": smoke, "region": region, "y": y})


def fit_with_statsmodels(row_count):
    """Return a frame of 10 numeric columns and the target, its design matrix as a frame, and each library's fit."""
    import pandas as pd
    import statsmodels.api as sm

    X, y = problems.make_dense(row_count, 10)
    frame = pd.DataFrame(X).add_prefix("x")
    design = sm.add_constant(frame)
    frame = frame.assign(y=y)
    return frame, design, berkson.fit(frame, "y"), sm.Logit(frame.y, design).fit(disp=0)


def time_row_statistics(table, row_count):
    """Both predict from the same frame. For diagnostics and effects, statsmodels has its stored design matrix."""
    frame, design, model, baseline = fit_with_statsmodels(row_count)

    def get_prediction(**options):
        prediction = baseline.get_prediction(frame.assign(const=1.0)[design.columns], **options)
        return prediction.predicted, prediction.conf_int()

    def compute_diagnostics():
        baseline._cache.clear()
        influence, covariance = baseline.get_influence(), np.asarray(baseline.cov_params())[1:, 1:]
        vif = covariance.diagonal() * np.linalg.inv(covariance).diagonal()
        return influence.hat_matrix_diag, influence.cooks_distance, baseline.resid_pearson, baseline.resid_dev, vif

    def estimate_effects():
        effects = baseline.get_margeff()
        return effects.margeff, effects.margeff_se, effects.pvalues, effects.conf_int()

    tasks = {
        "predict_interval": (model.predict_interval, get_prediction),
        "compute_diagnostics": (model.compute_diagnostics, compute_diagnostics),
        "estimate_effects": (model.estimate_effects, estimate_effects),
        "estimate_probabilities": (model.estimate_probabilities, partial(get_prediction, average=True)),
    }
    for name, (method, run_baseline) in tasks.items():
        compare_calls(table, f"`{name}`, {row_count:,} x 10", partial(method, frame), "statsmodels", run_baseline)


def time_multinomial_effects(table, row_count, class_count):
    """The gradients hold a value for each pair of classes, so both times grow faster than the number of classes."""
    import statsmodels.api as sm

    X, y = problems.make_dense(row_count, 10, class_count)
    frame = {f"x{index}": column for index, column in enumerate(X.T.copy())} | {"y": y}
    model, baseline = berkson.fit(frame, "y", categorical="y"), sm.MNLogit(y, sm.add_constant(X)).fit(disp=0)
    task = f"`estimate_effects`, {row_count:,} x 10, {class_count} classes"
    compare_calls(table, task, partial(model.estimate_effects, frame), "statsmodels", baseline.get_margeff)


def time_tests(table, row_count, has_stored_tests):
    """The stored tests use only the coefficients and their covariance, so their times do not depend on the rows."""
    import statsmodels.api as sm

    frame, design, model, baseline = fit_with_statsmodels(row_count)
    X, y = design.to_numpy(), frame.y.to_numpy()

    def refit_without_each_term():
        fits = (
            sm.Logit(y, np.delete(X, j, 1)).fit(np.delete(baseline.params.to_numpy(), j), disp=0, skip_hessian=True)
            for j in range(1, X.shape[1])
        )
        return [2 * (baseline.llf - fit.llf) for fit in fits]

    tasks = {
        f"Likelihood-ratio test of each term, {row_count:,} x 10": (
            lambda: model.test_terms(frame, "likelihood-ratio"),
            refit_without_each_term,
        )
    }
    if has_stored_tests:
        contrast = np.eye(X.shape[1])[1] - np.eye(X.shape[1])[2]
        tasks |= {
            "Wald test of each of 10 terms": (model.test_terms, lambda: baseline.wald_test_terms(scalar=True)),
            "`estimate_contrast`": (
                lambda: model.estimate_contrast({"x0": 1, "x1": -1}),
                lambda: baseline.t_test(contrast).conf_int(),
            ),
        }
    for name, (run_berkson, run_baseline) in tasks.items():
        compare_calls(table, name, run_berkson, "statsmodels", run_baseline)


def time_against_marginaleffects(table, row_count):
    """The baseline takes seconds, so it runs once, after a small warm-up."""
    import marginaleffects
    import statsmodels.formula.api as smf

    frame = make_frame(row_count)
    model, baseline = berkson.fit(frame, FORMULA), smf.logit(FORMULA, frame).fit(disp=0)
    marginaleffects.avg_slopes(smf.logit(FORMULA, frame[:500]).fit(disp=0))
    tasks = {
        "Effects of all variables": (
            lambda: model.estimate_effects(frame),
            lambda: marginaleffects.avg_slopes(baseline),
        ),
        "Effect of one variable": (
            lambda: model.estimate_effects(frame, "age"),
            lambda: marginaleffects.avg_slopes(baseline, variables="age"),
        ),
        "Risk ratio by group": (
            lambda: model.estimate_effects(frame, "smoke", contrast="ratio", by="region"),
            lambda: marginaleffects.avg_comparisons(baseline, variables="smoke", comparison="lnratioavg", by="region"),
        ),
    }
    for name, (run_berkson, run_baseline) in tasks.items():
        seconds = measure_best_time(run_berkson, 0.3), measure_best_time(run_baseline, 0, min_repetitions=1)
        table.add_row(f"{name}, {row_count:,} rows", seconds[0], "marginaleffects", seconds[1])


def time_scaling(row_count):
    print_header(
        f"Effects with standard errors, {row_count:,} rows",
        ["Levels", "Classes", "estimate_effects", "Summary.marginal_effects"],
    )
    for level_count, class_count in [(25, 2), (100, 2), (400, 2), (3, 4), (3, 8), (3, 16)]:
        frame = make_frame(row_count, level_count, class_count)
        model = berkson.fit(frame, "y", categorical="y")
        X = np.column_stack([frame[["age", "income", "smoke"]], np.eye(level_count)[frame.region.cat.codes, 1:]])
        summary = berkson.summarize(berkson.LogisticRegression(alpha=0).fit(X, frame.y), X, frame.y)
        calls = partial(model.estimate_effects, frame), partial(summary.marginal_effects, [range(3, X.shape[1])])
        print_row([level_count, class_count, *(format_duration(measure_best_time(call, 0, 2)) for call in calls)])


def main():
    if not check_installed("pandas"):
        return
    table = Table("Post-estimation")
    if check_installed("statsmodels"):
        for row_count in (300, 100_000):
            time_row_statistics(table, row_count)
            time_tests(table, row_count, has_stored_tests=row_count == 300)
        time_multinomial_effects(table, 300, 3)
        time_multinomial_effects(table, 5000, 16)
    if check_installed("marginaleffects", "statsmodels"):
        for row_count in (300, 100_000):
            time_against_marginaleffects(table, row_count)
    table.print_summary()
    time_scaling(20_000)
