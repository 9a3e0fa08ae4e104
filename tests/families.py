"""Seeded tables for the ordinal and conditional models."""

import numpy as np

GRADES = ["low", "mid", "high", "top"]


def _make_columns(rng, n_rows):
    return {
        "x": rng.normal(size=n_rows).round(3),
        "z": rng.normal(5, 2, n_rows).round(3),
        "group": rng.choice(["a", "b", "c"], n_rows),
        "shift": rng.normal(0, 0.3, n_rows).round(3),
    }


def _compute_latent(columns):
    return columns["x"] - 0.3 * (columns["z"] - 5) + 0.8 * (columns["group"] == "b")


def make_ratings(n_rows=400, seed=0):
    """`rating` is 0 to 3, and `grade` is the same as text."""
    rng = np.random.default_rng(seed)
    columns = _make_columns(rng, n_rows)
    rating = np.digitize(_compute_latent(columns) + rng.logistic(size=n_rows), [-1, 0.3, 1.5])
    design = {"count": rng.integers(1, 4, n_rows), "site": rng.integers(25, size=n_rows)}
    return columns | design | {"rating": rating, "grade": np.take(GRADES, rating)}


def make_matched_sets(set_count=120, max_size=9, seed=0):
    """Sets of any size and event count, in shuffled rows. `count`, `site` and `age` are constant within a set."""
    rng = np.random.default_rng(seed)
    sets = rng.permutation(np.arange(set_count).repeat(rng.integers(1, max_size + 1, set_count)))
    columns = _make_columns(rng, len(sets))
    case = _compute_latent(columns) + rng.normal(size=set_count)[sets] + rng.logistic(size=len(sets)) > 0.5
    constants = {"count": 1 + sets % 3, "site": sets % 25, "age": 20 + 0.37 * sets}
    return columns | constants | {"set": sets, "case": case.astype(int)}


def get_matrix(columns):
    return np.column_stack([columns["x"], columns["z"], columns["group"] == "b", columns["group"] == "c"])


def take_rows(columns, rows):
    return {name: values[rows] for name, values in columns.items()}
