"""Coefficients from R, for the complete rows of examples/loans.csv.

m <- glm(default == "yes" ~ TERMS, binomial, na.omit(read.csv("loans.csv")), control = list(epsilon = 1e-14))
coef(m); predict(m, data.frame(age = c(5, 95), income = c(5, 150), region = "west", grade = 2))
"""

from pathlib import Path

import numpy as np
import pytest

import berkson

pd = pytest.importorskip("pandas")
pytest.importorskip("formulaic")

LOANS = pd.read_csv(Path(__file__).parents[2] / "examples/loans.csv").dropna()
EXTREME_ROWS = {"age": [5, 95], "income": [5, 150], "region": ["west", "west"], "grade": [2, 2]}
# The terms, the coefficients, and the log odds of EXTREME_ROWS, which are beyond the boundary knots.
CASES = [
    ("ns(age, 3)", [-1.83664086, 2.382706, 3.08104119, 1.06595117], [-2.92369334, -1.7179851]),
    (
        "ns(log(income), knots=c(3.7, 4), Boundary.knots=c(3, 4.4))",
        [1.09494505, -0.897824931, -3.39047314, -2.92674534],
        [3.29391572, -6.06311428],
    ),
    (
        "bs(age, df=5)",
        [-2.17344941, 1.16647099, 1.15049698, 3.39422491, 2.11372803, 2.22871224],
        [-9.09976667, 11.7805795],
    ),
    ("bs(age, knots=40, degree=1)", [-2.09392952, 2.12482087, 2.46112374], [-3.68754517, 0.668707144]),
    ("poly(income, 3)", [-0.259907208, -8.00370334, -1.15080763, 0.467968393], [0.659316552, -2.02380958]),
    (
        "ns(pmax(age, 42), 4)",
        [-0.868728397, 1.56557051, 1.25737348, 1.19181356, 0.714550011],
        [-0.868728397, -1.06184764],
    ),
    ("cut(age, c(20, 35, 50, 70), include.lowest=TRUE)", [-1.26369204, 1.16525197, 1.60461863], None),
    ("cut(age, c(0, 35, 50, Inf), right=FALSE)", [-1.24171313, 1.03407377, 1.61640658], [-1.24171313, 0.374693449]),
    ("cut(income, 3)", [0.245122458, -0.485073128, -1.46889789], None),
    ("region:age", [-2.24781124, 0.0451333922, 0.0543455041, 0.0339314831], [-2.07815382, 0.97567966]),
    (
        "region + factor(grade) - 1",
        [0.230102591, 0.553425125, -0.174060179, -0.9015033, -0.477472311],
        [-1.07556348, -1.07556348],
    ),
    (
        "region / factor(grade)",
        [
            0.36772478,
            0.143100844,
            -0.630089045,
            -1.64865863,
            -0.616186139,
            -0.491407538,
            -0.287682072,
            -0.606135804,
            -0.749236647,
        ],
        [-0.753771802, -0.753771802],
    ),
    ("age + offset(log(income))", [-6.01191619, 0.0416215514], [-4.19437052, 2.95276648]),
]


@pytest.mark.parametrize(("terms", "coef", "log_odds"), CASES, ids=[case[0] for case in CASES])
def test_coefficients_and_extrapolation_match_r(terms, coef, log_odds):
    model = berkson.fit(LOANS, f"default ~ {terms}")
    np.testing.assert_allclose(model.summary().coef, coef, rtol=1e-7)
    if log_odds:
        probabilities = model.predict_proba(EXTREME_ROWS)
        np.testing.assert_allclose(np.log(probabilities[:, 1] / probabilities[:, 0]), log_odds, rtol=1e-7)
