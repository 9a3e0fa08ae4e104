"""Draws plots.png from simulated data."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import berkson

random = np.random.default_rng(3)
names = ["hours of study", "classes missed"]
X = np.column_stack([random.uniform(0, 12, 200), random.gamma(4, 1.2, 200)])
tutored, commutes = random.random((2, 200)) < 0.4
passed = X @ [0.7, -0.6] - 1.5 + 1.2 * tutored - 0.3 * commutes + random.logistic(size=200) > 0
y = np.where(passed, "passed", "failed")
X_full = np.column_stack([X, tutored, commutes])
fitted = berkson.LogisticRegression(alpha=0).fit(X_full, y)

figure, (boundary_axes, odds_axes, roc_axes) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
berkson.plot_boundary(berkson.LogisticRegression(alpha=0).fit(X, y), X, y, names=names, ax=boundary_axes)
berkson.plot_odds_ratios(berkson.summarize(fitted, X_full, y, names=[*names, "tutored", "commutes"]), ax=odds_axes)
berkson.plot_roc(passed, fitted.predict_proba(X_full)[:, 1], ax=roc_axes)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
