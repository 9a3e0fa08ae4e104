"""A table with edge cases in its last rows, and the comparison of an out-of-core fit with one in memory."""

import numpy as np
import pandas as pd
import pytest


def make_edge_case_table(n_rows=6000, classes=2):
    """Sorted by class. A level, a non-numeric token and the missing values of `b` occur only in the last rows."""
    rng = np.random.default_rng(classes)
    a, b = rng.normal(size=n_rows).round(3), rng.normal(1e4, 3, n_rows).round(2)
    raw_predictions = np.outer(a + (b - 1e4) / 5, np.arange(classes)) + rng.gumbel(size=(n_rows, classes))
    table = pd.DataFrame(
        {
            "row": np.arange(n_rows),
            "a": a,
            "b": b,
            "color": rng.choice(["red", "green", "Red", "blue"], n_rows),
            "grade": rng.choice(["1", "2", "3"], n_rows),
            "note": [f"note {number}" for number in range(n_rows)],
            "w": rng.integers(0, 4, n_rows).astype(float),
            "o": rng.normal(size=n_rows).round(2),
            "y": np.array(["no", "yes", "zzz"])[raw_predictions.argmax(axis=1)],
        }
    )
    tail_start = n_rows - n_rows // 5
    table.iloc[:tail_start] = table.iloc[:tail_start].sort_values("y").to_numpy()
    table["row"] = np.arange(n_rows)
    table.loc[tail_start::3, "color"] = "mauve"
    table.loc[tail_start::2, "grade"] = "9+"
    table.loc[tail_start::7, "b"] = np.nan
    return table


FIT_CASES = [
    (2, {}),
    (3, {}),
    (2, {"weights": "w", "offset": "o", "marginal_effects": True}),
    (2, {"counts": "w", "missing": "impute", "robust": True, "threshold": 0.3}),
    (3, {"alpha": 5.0, "missing": "impute"}),
    (3, {"alpha": 40.0, "l1_ratio": 0.5, "weights": "w"}),
    (2, {"firth": True, "features": "a,color"}),
]


def assert_same_fit(actual, expected):
    actual_record, expected_record = actual.record(), expected.record()
    assert actual_record["training"]["auc"] is None  # confirms that the fit was out of core
    assert actual.encoder == expected.encoder
    assert [note for note in actual.notes if "in chunks" not in note] == expected.notes
    for key in ("method", "rows_used", "rows_dropped", "aliased"):
        assert actual_record[key] == expected_record[key]
    # Only the sum of the cost and the penalty converges to 1e-9.
    tolerance = 1e-5 if actual_record["alpha"] else 1e-10
    for key in ("initial_cost", "final_cost", "log_likelihood"):
        assert actual_record[key] == pytest.approx(expected_record[key], rel=tolerance)
    assert actual_record["training"]["brier"] == pytest.approx(
        expected_record["training"]["brier"], rel=100 * tolerance
    )
    np.testing.assert_allclose(actual.coef, expected.coef, atol=1e3 * tolerance)
    if not actual_record["alpha"]:
        np.testing.assert_allclose(actual_record["training"]["confusion"], expected_record["training"]["confusion"])
        np.testing.assert_allclose(actual.summary().std_error, expected.summary().std_error, rtol=1e-6)
    if effects := expected_record["summary"]["marginal_effects"]:
        np.testing.assert_allclose(actual_record["summary"]["marginal_effects"]["effect"], effects["effect"], atol=1e-8)
