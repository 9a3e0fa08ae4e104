"""Every supported container for X and y, and the error messages for invalid input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from optimum import assert_same_fit, make_problem

from berkson import (
    CollinearityWarning,
    ColumnRangeError,
    ConvergenceWarning,
    LogisticRegression,
    SeparationError,
)


def make_count_problem(classes=2):
    """Small integers, which every dtype represents exactly."""
    X, y = make_problem(203, 7, classes)
    return np.abs(X).round(), y


def make_read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def make_unaligned(X):
    return np.frombuffer(b"." + X.tobytes(), offset=1).reshape(X.shape)


def make_wide_index_csr(X):
    X = sp.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def make_unsorted_csr(X):
    flipped = sp.csr_array(X[:, ::-1])
    return sp.csr_array((flipped.data, X.shape[1] - 1 - flipped.indices, flipped.indptr), X.shape)


def make_csr_with_duplicates(X):
    X = sp.csr_array(X)
    return sp.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), X.shape)


CONTAINERS = {
    **{code: lambda X, code=code: X.astype(code) for code in ("f2", "f4", "g", "i1", "u1", "i4", "i8", ">f8", "O")},
    "Fortran": np.asfortranarray,
    "Fortran float32": lambda X: np.asfortranarray(X, np.float32),
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": make_read_only,
    "unaligned": make_unaligned,
    "lists": np.ndarray.tolist,
    "pandas": lambda X: pd.DataFrame(X).astype({0: int, 1: "Int64", 2: "float32"}),
    "pandas, NumPy dtypes": lambda X: pd.DataFrame(X).astype({0: int, 2: "float32"}),
    "polars": pl.DataFrame,
    **{
        container_class.__name__: container_class
        for container_class in (sp.csr_matrix, sp.csc_matrix, sp.coo_matrix, sp.lil_matrix)
    },
    **{container_class.__name__: container_class for container_class in (sp.csr_array, sp.csc_array, sp.coo_array)},
    "sparse float32": lambda X: sp.csr_array(X, dtype=np.float32),
    "sparse integers": lambda X: sp.csc_array(X, dtype=np.int16),
    "64-bit indices": make_wide_index_csr,
    "unsorted": make_unsorted_csr,
    "duplicates": make_csr_with_duplicates,
    "COO duplicates": lambda X: make_csr_with_duplicates(X).tocoo(),
}


def get_stored_bytes(X):
    parts = [getattr(X, name, None) for name in ("data", "indices", "indptr", "row", "col")] if sp.issparse(X) else [X]
    return [part.tobytes() for part in parts if isinstance(part, np.ndarray)]


@pytest.mark.parametrize(("classes", "options"), [(2, {"alpha": 0}), (3, {"l1_ratio": 0.5, "standardize": True})])
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_fit_and_is_not_modified(container, classes, options):
    X, y = make_count_problem(classes)
    converted, weights = CONTAINERS[container](X), make_read_only(np.arange(len(y)) % 3.0)
    before = get_stored_bytes(converted)
    model = LogisticRegression(**options).fit(converted, make_read_only(y), weights)
    assert_same_fit(model, LogisticRegression(**options).fit(X, y, weights))
    np.testing.assert_allclose(model.predict_proba(converted), model.predict_proba(X), atol=1e-12)
    assert get_stored_bytes(converted) == before


def test_booleans_and_memory_maps(tmp_path):
    X, y = make_count_problem()
    np.save(tmp_path / "X.npy", X > 0)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_same_fit(LogisticRegression().fit(mapped, y), LogisticRegression().fit((X > 0) * 1.0, y))


@pytest.mark.parametrize(
    "make_column", [list, np.array, pd.Series, pd.Categorical, pl.Series, lambda y: np.array(y, dtype=object)]
)
@pytest.mark.parametrize("classes", [[False, True], [-1, 1], [0.5, 2.5], ["no", "yes"], [3, 10, 2**40], list("abc")])
def test_labels_of_any_type(classes, make_column):
    X, y = make_count_problem(len(classes))
    model, expected = (
        LogisticRegression().fit(X, make_column([classes[code] for code in y])),
        LogisticRegression().fit(X, y),
    )
    assert model.classes_.tolist() == classes
    assert model.predict(X).tolist() == [classes[code] for code in expected.predict(X)]


@pytest.mark.parametrize(
    "make_column",
    [
        pd.Series,
        pd.Categorical,
        lambda y: pd.Series(y, dtype=pd.CategoricalDtype(list("zcba"))),
        pl.Series,
        lambda y: pl.Series(y, dtype=pl.Categorical),
        lambda y: pl.Series(y, dtype=pl.Enum(list("zcba"))),
    ],
)
def test_long_columns_of_string_labels(make_column):
    X, y = make_problem(6000, 2, 3)
    labels = np.array(list("abc"))[y].tolist()
    model = LogisticRegression().fit(X, make_column(labels))
    assert model.classes_.tolist() == list("abc")
    assert_same_fit(model, LogisticRegression().fit(X, y))
    labels[5000] = None
    with pytest.raises(ValueError, match="missing label at row 5000"):
        LogisticRegression().fit(X, make_column(labels))


def test_rejects_reordered_columns():
    X, y = make_count_problem()
    frame = pd.DataFrame(X, columns=list("abcdefg"))
    with pytest.raises(ValueError, match="order"):
        LogisticRegression().fit(frame, y).predict(frame[list("bacdefg")])


@pytest.mark.parametrize(
    "container", [np.array, np.asfortranarray, sp.csr_array, sp.csc_array, sp.coo_array, pd.DataFrame]
)
@pytest.mark.parametrize(("value", "value_name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_non_finite_value_is_located(container, value, value_name):
    X, y = make_count_problem()
    model = LogisticRegression().fit(X, y)
    X[150, 4] = value
    for call in (model.predict, lambda X: LogisticRegression().fit(X, y)):
        with pytest.raises(ValueError, match=f"{value_name} at row 150, column 4"):
            call(container(X))


def test_a_missing_value_in_a_nullable_column_is_located():
    X, y = make_count_problem()
    frame = pd.DataFrame(X).astype("Int64")
    frame.iloc[150, 4] = pd.NA
    with pytest.raises(ValueError, match="NaN at row 150, column 4"):
        LogisticRegression().fit(frame, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, 1, 1, 1]}, "one class"),
        ({"y": [0, 1, np.nan, 1]}, "NaN.* row 2"),
        ({"y": ["a", "b", None, "b"]}, "missing.* row 2"),
        ({"y": ["a", "b", np.nan, "b"]}, "missing.* row 2"),
        ({"y": pd.array(["a", "b", pd.NA, "b"])}, "missing.* row 2"),
        ({"y": np.array(["2020", "2021", "NaT", "2020"], "M8[Y]")}, "missing.* row 2"),
        ({"y": np.ma.masked_equal([0, 1, 9, 1], 9)}, "missing.* row 2"),
        ({"y": [0.1, 0.2, 0.3, 0.4]}, "continuous"),
        ({"y": [0, 1, 0]}, "4 and 3"),
        ({"sample_weight": [1, 1, -1, 1]}, "-1.0 at row 2"),
        ({"sample_weight": [1, np.nan, 1, 1]}, "nan at row 1"),
        ({"sample_weight": [0, 0, 0, 0]}, "Every weight is zero.* at least one"),
        ({"offset": [0, 0, 0, np.inf]}, "row 3"),
        ({"offset": [0, 0]}, "shape"),
        ({"X": [1, 2, 3, 4]}, "2D"),
        ({"X": [["1"], ["2"], ["three"], ["4"]]}, "three"),
    ],
)
def test_rejects_invalid_data_and_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(**{"X": [[1], [2], [3], [4]], "y": [0, 1, 0, 1]} | arguments)


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": -1},
        {"alpha": np.nan},
        {"C": 0},
        {"C": 2, "alpha": 2},
        {"l1_ratio": 1.5},
        {"penalty_factor": [1, 1]},
        {"class_weight": "even"},
        {"max_iter": 0},
        {"n_threads": 0},
        {"fit_intercept": "False"},
        {"standardize": "no"},
    ],
    ids=str,
)
def test_an_invalid_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LogisticRegression(**options).fit(*make_count_problem())


@pytest.mark.parametrize("size", [1e-300, 1e-160, 1e-150, 1e-120, 1e120, 1e150, 1e160, 1e300])
@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_extreme_units_fit_or_name_the_column(size, container):
    X, y = make_problem()
    units = np.array([1, 1, size, 1, 1])
    try:
        model = LogisticRegression(alpha=0).fit(container(X * units), y)
    except ColumnRangeError as error:
        assert error.columns == [2]
        assert not 1e-140 < size < 1e140
    else:
        np.testing.assert_allclose(model.coef_ * units, LogisticRegression(alpha=0).fit(X, y).coef_, rtol=1e-8)


def test_only_unpenalized_columns_can_separate():
    X, y = make_problem()
    X[:, 3] = y * (np.arange(len(y)) < 20)
    assert LogisticRegression(penalty_factor=[0, 0, 0, 1, 0]).fit(X, y).coef_[0, 3] > 0
    with pytest.raises(SeparationError) as caught:
        LogisticRegression(penalty_factor=[1, 0, 1, 0, 1]).fit(X, y)
    assert caught.value.columns == [3]


@pytest.mark.parametrize("classes", [2, 3])
def test_a_large_problem_is_checked_for_separation_early_and_correctly(classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 8))
    y = np.digitize(X[:, 1] - X[:, 6], np.arange(classes - 1))
    with pytest.raises(SeparationError) as caught:
        LogisticRegression(alpha=0).fit(X, y)
    assert caught.value.columns == [1, 6]
    y = np.digitize(X[:, 1] - X[:, 6] + rng.logistic(0, 0.003, len(y)), np.arange(classes - 1))
    residuals = LogisticRegression(alpha=0).fit(X, y).predict_proba(X) - np.eye(classes)[y]
    np.testing.assert_allclose(X.T @ residuals, 0, atol=1e-6)


def test_reaching_max_iter_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        LogisticRegression(max_iter=1).fit(*make_problem())


def test_a_warning_is_attributed_to_the_caller():
    with pytest.warns(CollinearityWarning) as caught:
        LogisticRegression(alpha=0).fit([[1, 2], [2, 4], [3, 6], [4, 8]], [0, 1, 0, 1])
    assert [warning.filename for warning in caught] == [__file__]


def test_a_row_of_almost_no_weight_can_separate():
    """The remaining decrease of the objective is then below any tolerance, so only the step length shows it."""
    X, y = make_problem()
    X[:, 2] = np.arange(len(X)) == 0
    with pytest.raises(SeparationError, match="column 2"):
        LogisticRegression(alpha=0).fit(X, y, np.where(X[:, 2], 1e-6, 1))
