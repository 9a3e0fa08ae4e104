"""Runs the studies in examples/, and checks their results against independent ones."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_study(tmp_path, monkeypatch):
    def run_script(name):
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"))
        assert plt.imread(f"{name}.png").std() > 0
        return variables

    monkeypatch.chdir(tmp_path)
    yield run_script
    plt.close("all")


def test_epidemiology_matches_statsmodels(run_study):
    study = run_study("epidemiology")
    cohort = study["cohort"]
    knots = cohort["age"].quantile([1 / 3, 2 / 3]).tolist()
    expected = smf.logit(f"death ~ packs + cr(age, knots={knots}) + sex + exercise - 1", cohort).fit(
        method="bfgs", gtol=1e-9, maxiter=2000, skip_hessian=True, disp=False
    )
    assert_allclose(study["adjusted"].summary().log_likelihood, expected.llf, rtol=1e-8)
    risk_ratio = expected.predict(cohort.assign(packs=cohort["packs"] + 1)).mean() / expected.predict(cohort).mean()
    assert_allclose(study["risk_ratio"].records()[0]["estimate"], risk_ratio, rtol=1e-5)


def test_credit_query_matches_the_model(run_study):
    study = run_study("credit")
    assert np.isfinite(study["probability"]).all()
    assert_allclose(study["scores"]["probability"], study["probability"], atol=1e-12)
    assert study["metrics"]["auc"] > 0.8
    assert "I(Amount / Price)" in [record["term"] for record in study["model"].test_terms().records()]


def test_embeddings_graph_matches_scikit_learn(run_study):
    study = run_study("embeddings")
    expected = LogisticRegression(C=study["classifier"].C_, solver="newton-cg", tol=1e-10)
    expected.fit(study["X_train"], study["y_train"])
    assert_allclose(study["probabilities"], expected.predict_proba(study["X_test"]), atol=1e-3)
    assert (study["predictions"].astype(int) == study["y_test"]).mean() > 0.97


def test_choice_matches_r(run_study):
    study = run_study("choice")
    # survival::clogit(choice == "yes" ~ relevel(factor(mode), "car") + gcost + wait + air_income + strata(individual))
    assert_allclose(
        study["model"].coef[0], [5.207443, 3.163194, 3.869043, -0.01550153, -0.0961248, 0.01328703], rtol=1e-5
    )
    assert_allclose(study["willingness_to_pay"].estimate, 0.0961248 / 0.01550153, rtol=1e-5)
    # With a constant for each mode, the fitted shares are the observed ones.
    assert_allclose(study["shares"].loc[0], np.array([58, 30, 59, 63]) / 210, atol=1e-7)
