"""How these fixtures were written, with berkson 0.1.0. They stand for users' files, so never regenerate them."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import berkson

DIRECTORY = Path(__file__).parent

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 3)) * [1, 10, 0.1] + [0, 50, 0]
    latent = (X - X.mean(axis=0)) @ [1, 0.1, -5] + rng.logistic(size=90)
    y2, y3 = np.where(latent > 0, "yes", "no"), np.digitize(latent, [-1, 1])
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    estimators = {
        "newton_binary": berkson.LogisticRegression(alpha=0).fit(X, y2),
        "newton_multinomial": berkson.LogisticRegression(C=0.5, l1_ratio=0.5, warm_start=True).fit(X, y3),
        "newton_data_frame": berkson.LogisticRegression(class_weight="balanced").fit(frame, y2),
        "cross_validation_binary": berkson.LogisticRegressionCV(alphas=5, l1_ratios=[0, 1]).fit(X, y2),
        "cross_validation_multinomial": berkson.LogisticRegressionCV(alphas=5, rule="1se").fit(X, y3),
        "firth_binary": berkson.FirthClassifier().fit(X, y2),
        "batch_binary": berkson.BatchGDClassifier().fit(X, y2),
        "batch_multinomial": berkson.BatchGDClassifier(learning_rate=0.5, max_iter=40, tol=None).fit(X, y3),
        "sgd_binary": berkson.StochasticGDClassifier(loss="brier", max_iter=5, tol=None).fit(X, y2),
        "sgd_multinomial": berkson.StochasticGDClassifier(alpha=1, max_iter=5, tol=None).fit(X, y3),
        "sgd_partial_fit": berkson.StochasticGDClassifier(max_iter=5, tol=None).partial_fit(X[:40], y2[:40]),
    }
    arrays = {"X": X, "y2": y2, "y3": y3}
    for name, estimator in estimators.items():
        data = pickle.dumps(estimator, protocol=4)
        (DIRECTORY / f"{name}.pickle").write_bytes(data)
        y = y2 if len(estimator.classes_) == 2 else y3
        for method in ("predict", "predict_proba", "decision_function"):
            arrays[f"{name}.{method}"] = getattr(estimator, method)(X)
        arrays[f"{name}.refit"] = pickle.loads(data).fit(X[10:], y[10:]).predict_proba(X)
        if hasattr(estimator, "partial_fit"):
            estimator.partial_fit(X[40:], y[40:]).partial_fit(X[:40], y[:40])
            arrays[f"{name}.partial_fit"] = estimator.predict_proba(X)
            arrays[f"{name}.cost_history"] = estimator.cost_history_
    np.savez_compressed(DIRECTORY / "expected.npz", **arrays)
