"""Formula fits against statsmodels' formula API, and scoring one record against a scikit-learn pipeline."""

from functools import partial

import numpy as np

import berkson
from benchmarks.inference import compare_calls
from benchmarks.timing import Table, check_installed

FORMULAS = {
    "main effects": "y ~ age + income + balance + region + C(grade) + smoker",
    "splines and interactions": "y ~ bs(age, df=5) + np.log(income) * region + I(balance**2) + C(grade) * smoker",
}


def make_table(row_count):
    import pandas as pd

    generator = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": generator.uniform(18, 80, row_count),
            "income": generator.lognormal(3.5, 0.5, row_count),
            "balance": generator.normal(size=row_count),
            "region": generator.choice(["north", "south", "east", "west"], row_count),
            "grade": generator.integers(1, 4, row_count),
            "smoker": generator.integers(0, 2, row_count),
        }
    )
    latent = np.sin(table.age / 15) - np.log(table.income / 33) + 0.5 * table.smoker * (table.region == "south")
    return table.assign(y=(latent + generator.logistic(size=row_count) > 0).astype(int))


def time_fits():
    import statsmodels.formula.api as smf

    def run_berkson(formula, data):
        return berkson.fit(data, formula).summary().std_error

    def run_statsmodels(formula, data):
        return smf.logit(formula, data).fit(disp=0).bse

    table = Table("A formula fit with standard errors")
    for row_count in (1000, 200_000):
        data = make_table(row_count)
        for name, formula in FORMULAS.items():
            calls = partial(run_berkson, formula, data), partial(run_statsmodels, formula, data)
            compare_calls(table, f"{row_count:,} rows, {name}", calls[0], "statsmodels `logit`", calls[1])


def time_one_record():
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, SplineTransformer

    data, table = make_table(5000), Table("`predict_one`")
    model = berkson.fit(data, "y ~ (ns(age, 4) + ns(income, 3) + balance + region + C(grade))**2")
    columns = make_column_transformer(
        (SplineTransformer(3, include_bias=False), ["age", "income"]),
        (OneHotEncoder(drop="first", sparse_output=False), ["region", "grade"]),
        ("passthrough", ["balance"]),
    )
    pipeline = make_pipeline(columns, PolynomialFeatures(interaction_only=True), LogisticRegression(max_iter=1000))
    baselines = {"scikit-learn pipeline": partial(pipeline.fit(data, data.y).predict_proba, data[:1])}
    task = f"Two splines and all pairwise interactions, {len(model.terms)} columns"
    table.compare_calls(task, partial(model.predict_one, data[:1].to_dict("records")[0]), baselines, 0.4)


def main():
    if check_installed("formulaic", "pandas", "statsmodels", "sklearn"):
        time_fits()
        time_one_record()
