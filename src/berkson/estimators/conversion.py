"""Converting a fitted estimator to scikit-learn's `LogisticRegression`."""

from copy import deepcopy
from math import inf
from typing import Any

import numpy as np

from berkson.solvers.result import FitResult


def make_sklearn_estimator(estimator: Any, result: FitResult) -> Any:
    """`result` has the parameters of every class in `estimator.classes_`."""
    from sklearn.linear_model import LogisticRegression

    if estimator.has_offset_:
        raise ValueError("This model was fitted with an offset, which scikit-learn's LogisticRegression cannot take")
    penalty, defaults = result.penalty, LogisticRegression().get_params()
    alpha, l1_ratio = float(penalty.alpha), float(penalty.l1_ratio)
    parameters: dict[str, Any] = {"alpha": alpha} if "alpha" in defaults else {"C": 1 / alpha if alpha else inf}
    if l1_ratio and alpha:
        parameters |= {"l1_ratio": l1_ratio, "solver": "saga"}
        if defaults.get("penalty") == "l2":  # before scikit-learn 1.8
            parameters["penalty"] = "elasticnet"
    converted = LogisticRegression(
        **parameters, fit_intercept=result.options.fit_intercept, class_weight=deepcopy(estimator.class_weight)
    )
    converted.classes_, converted.coef_ = np.array(estimator.classes_), np.array(result.coef, float)
    converted.intercept_, converted.n_iter_ = np.array(result.intercept, float), np.array([result.n_iter], np.int32)
    converted.n_features_in_ = result.coef.shape[1]
    if hasattr(estimator, "feature_names_in_"):
        converted.feature_names_in_ = estimator.feature_names_in_.copy()
    return converted
