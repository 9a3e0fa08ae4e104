"""Random formulas, fitted by berkson and by statsmodels with independently written bases."""

import numpy as np
import pytest

import berkson

pd = pytest.importorskip("pandas")
sm = pytest.importorskip("statsmodels.api")
patsy = pytest.importorskip("patsy")
pytest.importorskip("formulaic")


def make_table(generator, row_count):
    table = pd.DataFrame(
        {
            "u": generator.normal(size=row_count),
            "v": generator.uniform(0.5, 6, row_count),
            "w": generator.integers(18, 80, row_count),
            "a": generator.choice(["p", "q", "r"], row_count),
            "b": generator.random(row_count) < 0.4,
            "g": generator.integers(1, 4, row_count),
            "exposure": generator.uniform(0.5, 2, row_count),
        }
    )
    latent = np.sin(table.u) / 2 + table.v / 8 - 0.4 * (table.a == "q") + generator.logistic(size=row_count)
    return table.assign(y=(latent > 0).astype(int))


def compute_natural_basis(x, training_values, df):
    """The truncated power basis of the natural cubic splines that are 0 at the first knot."""
    knots = np.quantile(training_values, np.linspace(0, 1, df + 1))
    x, knots = ((np.asarray(values) - knots[0]) / np.ptp(knots) for values in (x, knots))
    cubes = np.maximum(x[:, None] - knots, 0) ** 3
    differences = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.column_stack([x, differences[:, :-1] - differences[:, -1:]])


def compute_centered_powers(x, training_values, degree):
    powers, training_powers = (
        ((np.asarray(values) - training_values.mean()) / training_values.std())[:, None] ** np.arange(1, degree + 1)
        for values in (x, training_values)
    )
    return powers - training_powers.mean(axis=0)


# For each variable, pairs of a factor in berkson's syntax and in patsy's.
FACTORS = [
    [
        ("u", "u"),
        ("I(u^2)", "I(u**2)"),
        ("abs(u - 0.5)", "np.abs(u - 0.5)"),
        ("exp(-u / 2)", "np.exp(-u / 2)"),
        ("I(u > 0.2)", "I(u > 0.2)"),
        ("poly(u, 2)", "compute_centered_powers(u, training.u, 2)"),
    ],
    [
        ("log(v)", "np.log(v)"),
        ("sqrt(v)", "np.sqrt(v)"),
        ("I(1 / v + v**1.5)", "I(1 / v + v**1.5)"),
        ("ns(v, 3)", "compute_natural_basis(v, training.v, 3)"),
        ("ns(log(v), df=2)", "compute_natural_basis(np.log(v), np.log(training.v), 2)"),
        ("bs(v, df=4)", "bs(v, df=4)"),
    ],
    [
        ("I(w / 10)", "I(w / 10)"),
        ("cut(w, [0, 35, 60, Inf])", "C(np.digitize(w, [35, 60], right=True))"),
        ("I(w >= 30 & w != 50)", "I((w >= 30) & (w != 50))"),
        ("bs(w, df=3, degree=2)", "bs(w, df=3, degree=2)"),
    ],
    [("a", "a"), ("C(a, 'r')", "C(a)"), ("I(a == 'q')", "I(a == 'q')")],
    [("b", "b")],
    [("C(g)", "C(g)"), ("g", "g")],
]
TEMPLATES = [
    "{0} + {1} + {2} + {3}",
    "{0} * {1} + {2}",
    "{0}:{1} + {2}",
    "{0} + {0}:{1} + {3}",
    "{0}:{1} + {1}:{2}",
    "({0} + {1} + {2})**2",
    "({0} + {1}) * {2} - {0}",
    "{0} / {1} + {2}",
    "{0}:{1}:{2} + {0}",
]


@pytest.mark.parametrize("seed", range(60))
def test_random_formula_matches_statsmodels(seed):
    generator = np.random.default_rng(seed)
    training = make_table(generator, 3000)
    new_rows = make_table(generator, 50).assign(v=lambda rows: rows.v.clip(0.6, 5.9))  # patsy does not extrapolate
    pairs = [FACTORS[index][generator.integers(len(FACTORS[index]))] for index in generator.permutation(len(FACTORS))]
    template = "y ~ " + generator.choice(TEMPLATES) + generator.choice(["", "", " - 1"])
    formula, patsy_formula = (template.format(*factors) for factors in zip(*pairs, strict=True))
    offset_weight = generator.integers(2)

    model = berkson.fit(training, formula + " + offset(log(exposure))" * offset_weight)
    y, X = patsy.dmatrices(patsy_formula, training)
    (new_X,) = patsy.build_design_matrices([X.design_info], new_rows)
    offset, new_offset = (offset_weight * np.log(table.exposure.to_numpy()) for table in (training, new_rows))
    expected = sm.GLM(np.asarray(y), np.asarray(X), sm.families.Binomial(), offset=offset).fit(tol=1e-13)

    assert model.summary().n_parameters == np.linalg.matrix_rank(X), formula
    assert model.record()["log_likelihood"] == pytest.approx(expected.llf, abs=1e-8), formula
    probabilities = expected.predict(np.asarray(new_X), offset=new_offset)
    np.testing.assert_allclose(model.predict_proba(new_rows)[:, 1], probabilities, rtol=0, atol=1e-8, err_msg=formula)
