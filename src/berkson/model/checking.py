"""Cross-checking fits against the pure-Python reference."""

from dataclasses import asdict
from typing import Any

import numpy as np

from berkson.estimators.cross_check import cross_check_result
from berkson.model.model import SCHEMA_VERSION
from berkson.model.options import FitOptions
from berkson.model.training import train_model


def check_fit(source: Any, options: FitOptions) -> dict[str, Any]:
    """Return the record of a fit, with its differences from the reference's fit."""
    training = train_model(source, options, in_memory_for="berkson check")
    check = cross_check_result(training.partition, training.estimate.result)
    return training.model.record() | {"agrees": bool(check.agrees), "check": asdict(check)}


def run_demo() -> dict[str, Any]:
    """Fit simulated exam results by each method, and cross-check each fit."""
    generator = np.random.default_rng(1944)  # the year in which Berkson coined "logit"
    n_rows, intercept, coef = 200, -9.0, [0.5, 0.1]
    hours, mock_score = generator.uniform(0, 12, n_rows).round(1), generator.normal(60, 12, n_rows).round()
    passed = intercept + coef[0] * hours + coef[1] * mock_score + generator.logistic(size=n_rows) > 0
    table = {"hours": hours, "mock_score": mock_score, "passed": np.where(passed, "yes", "no")}
    methods = [FitOptions(), FitOptions(method="batch"), FitOptions(method="sgd", iterations=50)]
    fits = [check_fit(table, options) for options in methods]
    agrees = all(fit["agrees"] for fit in fits)
    return {"schema_version": SCHEMA_VERSION, "truth": [intercept, *coef], "fits": fits, "agrees": agrees}
