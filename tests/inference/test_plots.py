import io
from html import unescape

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score
from statsmodels.stats.proportion import proportion_confint

import berkson

rng = np.random.default_rng(2)
X = rng.normal(size=(150, 2))
LATENT = X @ [2, -1] + rng.logistic(size=150)
Y = np.where(LATENT > 0, "_yes", "$no$")
FITTED = berkson.LogisticRegression(alpha=0).fit(X, Y)
NAMES = [r"$\not_math$", "<b>"]


@pytest.fixture
def ax():
    return Figure().subplots()


def render_svg(ax):
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    return unescape(svg.getvalue())


def test_cost_plot_shows_the_cost_history(ax):
    estimator = berkson.BatchGDClassifier(max_iter=7, tol=None).fit(X, Y)
    assert berkson.plot_cost(estimator, ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), estimator.cost_history_)
    with pytest.raises(ValueError, match="BatchGDClassifier"):
        berkson.plot_cost(FITTED, ax=ax)


@pytest.mark.parametrize("threshold", [0.5, 0.2])
def test_boundary_lies_at_the_threshold(ax, threshold):
    assert berkson.plot_boundary(FITTED, X, Y, names=NAMES, threshold=threshold, ax=ax) is ax
    line = ax.collections[-1].get_paths()[0].vertices
    np.testing.assert_allclose(FITTED.predict_proba(line)[:, 1], threshold)
    assert all(f">{text}</text>" in render_svg(ax) for text in [*NAMES, "_yes", "$no$"])


def test_softmax_boundaries_lie_where_the_best_two_classes_tie(ax):
    y = np.digitize(LATENT, [-1, 1])
    fitted = berkson.LogisticRegression().fit(X, y)
    berkson.plot_boundary(fitted, X, y, ax=ax)
    ranked = np.sort(fitted.predict_proba(ax.collections[-1].get_paths()[0].vertices))
    np.testing.assert_allclose(ranked[:, -1], ranked[:, -2], atol=0.02)


def test_boundary_needs_two_features(ax):
    with pytest.raises(ValueError, match="two features"):
        berkson.plot_boundary(berkson.LogisticRegression().fit(X[:, :1], Y), X[:, :1], Y, ax=ax)


def test_odds_ratio_plot_shows_estimates_and_intervals(ax):
    summary = berkson.summarize(FITTED, X, Y, names=NAMES)
    assert berkson.plot_odds_ratios(summary, ax=ax) is ax
    drawn = np.array([line.get_xdata() for line in ax.lines[:2]])
    np.testing.assert_allclose(drawn[:, ::2], summary.odds_ratio_interval[1:])
    np.testing.assert_allclose(drawn[:, 1], summary.odds_ratio[1:])
    assert all(f">{name}</text>" in render_svg(ax) for name in NAMES)


def test_roc_and_calibration_plots_match_their_metrics(ax):
    events, probability = Y == "_yes", FITTED.predict_proba(X)[:, 1]
    assert f"AUC {roc_auc_score(events, probability):.3f}" in render_svg(berkson.plot_roc(events, probability, ax=ax))
    bins = berkson.plot_calibration(events, probability, ax=ax).lines[-1].get_xydata()
    np.testing.assert_allclose(bins.mean(axis=0), events.mean())
    with pytest.raises(ValueError, match="true or false"):
        berkson.plot_roc(Y, probability, ax=ax)


def test_calibration_plot_matches_scikit_learn_and_statsmodels(ax):
    generator = np.random.default_rng(0)
    probability = generator.random(500)
    events = generator.random(500) < probability
    observed, predicted = calibration_curve(events, probability, n_bins=10, strategy="quantile")
    berkson.plot_calibration(events, probability, ax=ax)
    np.testing.assert_allclose(ax.lines[-1].get_data(), (predicted, observed))
    bounds = np.array(ax.collections[0].get_segments())[..., 1].T
    np.testing.assert_allclose(bounds, proportion_confint(50 * observed, 50, method="wilson"), atol=1e-12)
    heights, counts = ax.patches[0].get_data().values, np.histogram(probability, 20, (0, 1))[0]
    np.testing.assert_allclose(heights / heights.max(), counts / counts.max())


def test_ordinal_model_has_no_boundary_and_no_ratios_of_cutpoints(ax):
    y = np.arange(len(X)) % 3
    fitted = berkson.OrdinalLogisticRegression(alpha=0).fit(X, y)
    with pytest.raises(ValueError, match="ordinal"):
        berkson.plot_boundary(fitted, X, y, ax=ax)
    berkson.plot_odds_ratios(berkson.summarize(fitted, X, y, names=["a", "b"]), ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b"]


def test_odds_ratio_plot_applies_the_scale(ax):
    summary = berkson.summarize(FITTED, X, Y, names=NAMES)
    berkson.plot_odds_ratios(summary, scale=[2, 3], ax=ax)
    np.testing.assert_allclose(ax.lines[1].get_xdata()[::2], summary.odds_ratio_interval[2] ** 3)
    with pytest.raises(ValueError, match="each of the 2 columns"):
        berkson.plot_odds_ratios(summary, scale=[2], ax=ax)


def test_path_plot_includes_the_cross_validation_curve(ax):
    search = berkson.LogisticRegressionCV(alphas=6, l1_ratios=(0.0, 1.0)).fit(X, Y)
    assert berkson.plot_path(search, names=NAMES, ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), search.coefs_[:, 0, 0])
    alphas, losses = ax.figure.axes[1].lines[0].get_data()
    assert alphas[losses.argmin()] == search.alpha_
    assert all(f">{name}</text>" in render_svg(ax) for name in NAMES)


def test_creates_axes_by_default():
    matplotlib.use("agg")
    path = berkson.logistic_path(X, Y, l1_ratio=1, alphas=5)
    np.testing.assert_array_equal(berkson.plot_path(path).lines[0].get_xdata(), path.alphas)
