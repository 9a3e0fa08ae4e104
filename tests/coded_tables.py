"""A table whose three-level column can be relabeled, with statsmodels' fit as the expected result."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf


def make_frame(row_count=400):
    rng = np.random.default_rng(3)
    x, k = rng.normal(size=row_count).round(4), rng.integers(3, size=row_count)
    return pd.DataFrame({"x": x, "k": k, "y": (x + k - 1 + rng.logistic(size=row_count) > 0).astype(int)})


FRAME = make_frame()


def relabel_levels(levels):
    return FRAME.assign(k=np.array(levels)[FRAME.k])


def fit_statsmodels(formula, frame=FRAME, **options):
    return smf.logit(formula, frame).fit(disp=False, tol=1e-12, **options)


def assert_matches_statsmodels(model, formula, source=None, frame=FRAME):
    """Compare the log-likelihood on `frame` and, if there is a `source`, the probabilities of its rows."""
    expected = fit_statsmodels(formula, frame)
    np.testing.assert_allclose(model.details["log_likelihood"], expected.llf, rtol=1e-9)
    if source is not None:
        np.testing.assert_allclose(model.predict_proba(source)[:, 1], expected.predict(), atol=1e-7)
